abi_sources += files('cancellation.c', 'channel_waits.c', 'connections.c', 'descriptors.c',
                     'frameless.S', 'io.c', 'next.c',
                     'process.c', 'self_signals.c', 'stdio.c', 'syscall.c', 'unsharing.c',
                     'waiting.c')

subdir('memory')
subdir('paths')
