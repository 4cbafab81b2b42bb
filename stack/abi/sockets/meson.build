abi_sources += files('address.c', 'bridge.c', 'call.c', 'connect.c', 'edge.c', 'epoll.c', 'file.c',
                     'listening.c', 'loan.c', 'options.c', 'poll.c', 'process.c', 'signals.c',
                     'splice.c', 'transfer.c')
