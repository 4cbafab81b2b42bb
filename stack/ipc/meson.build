stack_sources += files('memory.c', 'names.c', 'socket.c')
