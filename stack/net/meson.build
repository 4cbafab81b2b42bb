stack_sources += files('address.c', 'arp.c', 'follow.c', 'guid.c', 'namespace.c', 'neighbour.c',
                       'netdev.c', 'netlink.c', 'path.c', 'port.c', 'qos.c', 'route.c', 'survey.c', 'tcp_sockets.c', 'text.c')
stack_dependencies += dependency('libmnl')
