stack_sources += files('checker.c', 'identification.c', 'receiver.c', 'refusals.c', 'sender.c', 'socket.c',
                       'sources.c', 'steering.c')
