criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
  subdir_done()
endif
subdir('runner')

# A room's meson.build declares its tests like this:
#   test('wire', executable('test_wire', files('icrc.c'), dependencies: unit), kwargs: unit_test)
# With `kwargs: threaded_test`, CI runs it under ThreadSanitizer too.
unit = [stack, criterion]
if get_option('b_sanitize') == 'none'
  checked = static_library('checked', checked_sources, include_directories: root,
                           dependencies: stack_dependencies,
                           c_args: ['-DUROCE_INVARIANTS=1', '-fno-lto'])
  unit = [declare_dependency(link_whole: checked)] + unit
endif
unit_test = {'suite': 'unit', 'timeout': 120}
threaded_test = {'suite': ['unit', 'threads'], 'timeout': 120}

foreach room : ['base', 'wire', 'mem', 'sim', 'net', 'transport', 'drivers/shm', 'drivers/ethdev',
                'drivers/udp', 'host', 'engine', 'observe', 'uplink', 'adapter', 'cm', 'sdp',
                'abi/verbs', 'abi/rdmacm', 'abi/sockets', 'check', 'cost', 'fuzz', 'endurance']
  subdir(room)
endforeach
