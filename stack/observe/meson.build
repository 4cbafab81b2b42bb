stack_sources += files('capture.c', 'fault.c', 'monitor.c', 'observer.c', 'report.c')
