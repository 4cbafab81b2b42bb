command_sources += files('run.c', 'serve.c', 'standby.c')
