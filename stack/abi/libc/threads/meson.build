abi_sources += files('scheduling.c')
