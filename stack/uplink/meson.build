stack_sources += files('access.c', 'borrower.c', 'direct.c', 'door.c', 'dpdk.c', 'ethtool.c', 'guests.c', 'holder.c',
                       'ingress.c', 'membership.c', 'module_files.c', 'numbering.c', 'pci.c', 'plan.c', 'screen.c',
                       'sink.c', 'steering.c', 'sysfs.c', 'tap.c', 'udp_port.c', 'uplink.c')
stack_dependencies += dependency('numa')
