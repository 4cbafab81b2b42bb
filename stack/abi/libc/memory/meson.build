abi_sources += files('allocator.c', 'contexts.S', 'masks.c', 'pages.c', 'signals.c', 'syscall.c', 'uninterrupted.c')

abi_link_args += '-Wl,--version-script=' + meson.current_source_dir() / 'versions.map'
abi_link_depends += files('versions.map')
