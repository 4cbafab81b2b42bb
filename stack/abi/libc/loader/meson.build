abi_sources += files('dlopen.S', 'libraries.c', 'mpich.c', 'sanitizers.c')
