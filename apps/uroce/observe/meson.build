command_sources += files('capture.c', 'json.c', 'prometheus.c', 'sample.c', 'stat.c',
                         'table.c')
