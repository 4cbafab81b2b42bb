stack_sources += files('access.c', 'advice.c', 'backing.c', 'copy.c', 'dma.c', 'fatal_signals.c',
                       'fault_handler.c', 'fault_mask.c', 'guard.c', 'intervals.c', 'keys.c',
                       'mappings.c', 'region.c', 'window.c')
