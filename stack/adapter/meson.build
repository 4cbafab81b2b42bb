stack_sources += files('adapter.c', 'foresight.c', 'memory.c', 'placement.c', 'queue_pairs.c',
                       'queues.c', 'sentry.c', 'waiting.c')
