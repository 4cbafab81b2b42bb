abi_sources += files('commands.c', 'contexts.c', 'device.c', 'events.c', 'translate.c')
