stack_sources += files('address.c', 'arp.c', 'follow.c', 'guid.c', 'namespace.c', 'neighbour.c',
                       'netdev.c', 'netlink.c', 'path.c', 'port.c', 'qos.c', 'roce_filter.c', 'route.c', 'survey.c', 'tcp_sockets.c', 'text.c')
stack_dependencies += dependency('libmnl')
ethdev_sources += files('roce_filter.c')
