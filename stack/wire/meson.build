stack_sources += files('envelope.c', 'greeting.c', 'icrc.c', 'icrc_avx512.c', 'icrc_lanes.c', 'opcode.c')
stack_dependencies += dependency('libisal')
