stack_sources += files('binding.c', 'connection.c', 'endpoint.c', 'exchange.c', 'explain.c',
                       'farewells.c', 'ip_header.c', 'lifelines.c', 'listener.c', 'mad_queue.c',
                       'manager.c', 'message.c', 'peers.c', 'receive.c', 'resolver.c', 'tcp.c')
