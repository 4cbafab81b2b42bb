abi_sources += files('attributes.c', 'directory.c', 'open.c', 'searching.c', 'stand_in.c', 'stat.c',
                     'statistics.c', 'view.c', 'working_directory.c')
