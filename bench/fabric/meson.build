# The transport's tests run a small incast too.
fabric_sources = files('incast.c', 'network.c')
executable('fabric', 'main.c', fabric_sources, dependencies: stack,
           override_options: 'b_lto=false', link_args: '-fno-lto')
