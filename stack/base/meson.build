stack_sources += files('counters.c', 'descriptor.c', 'installation.c', 'last_thread.c', 'log.c', 'own_exit.c',
                       'priority.c', 'reactor.c', 'settings.c', 'thread.c', 'timers.c')
