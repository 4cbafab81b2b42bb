executable('bench_events', 'main.c', 'rdma.c', 'tcp.c', include_directories: root,
           dependencies: dependency('libibverbs'))
