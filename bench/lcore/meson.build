executable('bench_lcore', 'main.c', 'steps.c', include_directories: root,
           dependencies: dependency('libibverbs'))
executable('bench_bare', 'bare.c', dependencies: stack)
