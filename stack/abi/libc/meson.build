abi_sources += files('cancellation.c', 'connections.c', 'descriptors.c', 'io.c', 'next.c',
                     'process.c', 'stdio.c', 'waiting.c')

subdir('paths')
