test('sdp', executable('test_sdp', files('ledger.c', 'ports.c', 'stream.c', 'tcp.c', 'turns.c',
                                         'wire.c'),
                       dependencies: unit),
     kwargs: unit_test)
executable('rogue', 'rogue.c', dependencies: whole_stack, override_options: 'b_lto=false',
           link_args: '-fno-lto')
