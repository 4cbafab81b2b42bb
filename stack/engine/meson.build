stack_sources += files('background.c', 'custody.c', 'engine.c', 'engines.c', 'flush.c', 'inline.c',
                       'lcore.c', 'links.c', 'policy.c', 'receive.c', 'receivers.c', 'steering.c', 'yield.c')
stack_dependencies += dependency('numa')
