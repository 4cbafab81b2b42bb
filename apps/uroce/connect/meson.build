command_sources += files('connect.c', 'end.c', 'listen.c')
