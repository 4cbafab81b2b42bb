stack_sources += files('capture.c', 'fault.c', 'monitor.c', 'observer.c', 'report.c', 'subject.c',
                       'totals.c')
