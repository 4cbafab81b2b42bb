stack_sources += files('call_sites.c', 'counters.c', 'descriptor.c', 'fork.c', 'installation.c', 'last_thread.c', 'log.c',
                       'own_calls.c', 'priority.c', 'reactor.c', 'settings.c', 'signals.c', 'thread.c',
                       'timers.c')
