command_sources += files('run.c', 'serve.c')
