abi_sources += files('answers.c', 'sockets.c')
