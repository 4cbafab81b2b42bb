abi_sources += files('signals.c')
