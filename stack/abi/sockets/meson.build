abi_sources += files('call.c', 'confinement.c', 'connect.c', 'epoll.c', 'epoll_wait.c', 'file.c', 'holders.c',
                     'moving.c', 'options.c', 'poll.c', 'process.c', 'transfer.c',
                     'waiters.c', 'watching.c')
