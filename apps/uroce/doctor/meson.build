command_sources += files('doctor.c', 'finding.c', 'machine.c', 'path.c', 'rights.c', 'stale.c',
                         'transfer.c', 'udp.c')
