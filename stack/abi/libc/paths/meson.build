abi_sources += files('attributes.c', 'directory.c', 'open.c', 'stat.c', 'view.c')
