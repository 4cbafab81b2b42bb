command_sources += files('neigh.c', 'services.c')
