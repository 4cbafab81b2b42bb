abi_sources += files('allocator.c', 'diversion.c', 'files.c', 'masks.c', 'pages.c', 'signals.c',
                     'stacks.c', 'syscall.c')
# A sanitizer starts up inside its own malloc(), which instrumented code must not precede.
if get_option('b_sanitize') == 'none'
  abi_sources += files('uninterrupted.c')
endif

abi_link_args += '-Wl,--version-script=' + meson.current_source_dir() / 'versions.map'
abi_link_depends += files('versions.map')
