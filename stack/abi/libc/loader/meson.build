abi_sources += files('entries.S', 'libraries.c', 'mpich.c', 'sanitizers.c', 'symbols.c')
