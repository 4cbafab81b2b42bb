abi_sources += files('c_library.c', 'libraries.c', 'mpich.c', 'sanitizers.c', 'symbols.c')
