# A stock rdma_cm program, which `uroce run` starts. The end-to-end tests run it too.
executable('churn', 'churn.c', include_directories: root,
           dependencies: [dependency('librdmacm'), dependency('libibverbs')])
executable('tcp_churn', 'tcp_churn.c', include_directories: root)
executable('dispatch', 'dispatch.c', dependencies: stack, override_options: 'b_lto=false',
           link_args: '-fno-lto')
