stack_sources += files('backlog.c', 'direct_blocks.c', 'directory.c', 'fanout.c', 'groups.c', 'gsi.c',
                       'leases.c', 'multicast.c', 'peers.c', 'qpn.c', 'records.c', 'rendezvous.c', 'services.c')
