abi_sources += files('c_library.c', 'entries.S', 'libraries.c', 'mpich.c', 'sanitizers.c', 'symbols.c')
