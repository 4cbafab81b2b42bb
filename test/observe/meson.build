test('observe', executable('test_observe', files('capture.c', 'fault.c', 'sink.c'),
                       dependencies: [unit, dependency('libpcap')]),
     kwargs: unit_test)
# It looks through the sockets of its network namespace, so it has one of its own.
live_capture = executable('test_live_capture', files('../adapter/pair.c', 'live.c'),
                          dependencies: unit)
test('live_capture', find_program('unshare', native: true),
     args: ['--map-root-user', '--net', live_capture],
     kwargs: threaded_test)
