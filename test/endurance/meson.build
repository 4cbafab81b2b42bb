test('scribbler', executable('test_scribbler', 'scribbler.c', '../adapter/pair.c', hostile_peer,
                             dependencies: unit, link_args: '-Wl,--wrap=ring_map'),
     kwargs: unit_test)

# test_endurance.py runs these. liburoce comes first, so its symbols win as if it were preloaded.
foreach name, sizes : {'soak': [], 'soak_crowd': ['-DWORKERS=16', '-DCALLS=128', '-DSLOT_BYTES=4096']}
  executable(name, 'census.c', 'partner.c', 'soak.c', 'traffic.c', 'worker.c', c_args: sizes,
             include_directories: root, link_with: liburoce, dependencies: dependency('librdmacm'),
             override_options: 'b_lto=false')
endforeach
scarcity = shared_library('scarcity', 'scarcity.c', include_directories: root,
                          override_options: ['b_sanitize=none', 'b_lto=false'])
executable('shortage', 'census.c', 'shortage.c', 'stories.c', include_directories: root,
           link_with: [liburoce, scarcity], dependencies: dependency('librdmacm'),
           override_options: 'b_lto=false')

foreach name : ['dispositions', 'endings', 'habits', 'last_turn']
  executable(name, name + '.c', 'census.c', 'deaths.c', 'partner.c', include_directories: root,
             dependencies: [dependency('libibverbs'), dependency('threads')],
             build_rpath: '$ORIGIN', override_options: 'b_lto=false')
endforeach
shared_library('own_exit', 'own_exit.c', override_options: ['b_sanitize=none', 'b_lto=false'])
