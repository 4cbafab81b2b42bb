stack_sources += files('packet.c')
