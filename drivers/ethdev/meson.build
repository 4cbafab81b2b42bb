# `uroce doctor` looks at a memif socket too, which takes no DPDK.
command_sources += files('memif.c')

dpdk = dependency('libdpdk', required: not meson.is_cross_build())
if not dpdk.found()
  subdir_done()
endif

ethdev_sources += files('chain.c', 'drivers.c', 'eal.c', 'failure.c', 'iommu.c', 'memif.c',
                        'memif_control.c', 'nic.c', 'pool.c', 'port.c', 'profile.c', 'queue.c',
                        'sockets.c', 'xdp.c')
# DPDK defines likely() and container_of() unless ours come first.
ours_first = declare_dependency(compile_args: ['-include', 'stack/base/compiler.h'])
# DPDK 22.11 calls its interrupt handles experimental. Later ones have them as they are.
experimental = declare_dependency(compile_args: '-DALLOW_EXPERIMENTAL_API')
ethdev_dependencies += [dpdk.as_system(), ours_first, experimental,
                        dependency('libbpf'), dependency('numa'),
                        dependency('threads'), verbs_headers]

# Debian keeps the kernel's <asm/*.h> in a folder for each architecture.
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
xdp_filter = custom_target(input: 'filter.bpf.c', output: 'filter.o',
                           command: [find_program('clang'), '-target', 'bpf', '-O2', '-g', '-Wall',
                                     '-Werror', '-idirafter', '/usr/include' / multiarch,
                                     '-c', '@INPUT@', '-o', '@OUTPUT@'])
ethdev_sources += custom_target(input: xdp_filter, output: 'filter.inc', feed: true, capture: true,
                                command: ['sh', '-c', 'od -An -v -tu1 | sed "s/[0-9][0-9]*/&,/g"'])
