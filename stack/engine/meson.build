stack_sources += files('background.c', 'engine.c', 'engines.c', 'flush.c', 'inline.c', 'lcore.c',
                       'links.c', 'receive.c', 'receivers.c', 'yield.c')
stack_dependencies += dependency('numa')
