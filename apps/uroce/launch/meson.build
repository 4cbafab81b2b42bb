command_sources += files('environment.c', 'run.c', 'serve.c', 'standby.c')
