executable('handlers', 'handlers.c', dependencies: dependency('threads'))
executable('endings', 'endings.c', dependencies: dependency('libibverbs'))
executable('confined', 'confined.c', dependencies: dependency('libibverbs'))
executable('interruptions', 'interruptions.c', dependencies: dependency('threads'))
foreach level : ['0', '2']
  shared_library('own_calls' + level, 'own_calls.c',
                 override_options: ['b_sanitize=none', 'b_lto=false', 'optimization=' + level])
endforeach
shared_library('found_calls', 'found_calls.c', override_options: ['b_sanitize=none'])
