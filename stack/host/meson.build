stack_sources += files('directory.c', 'groups.c', 'gsi.c', 'leases.c', 'multicast.c', 'peers.c',
                       'qpn.c', 'records.c', 'rendezvous.c', 'services.c')
