project('uroce', 'c', version: '0.1.0', license: 'BSD-3-Clause', meson_version: '>= 1.0',
        default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'optimization=3',
                          'warning_level=2', 'b_lto=true', 'libdir=lib'])

# The command finds the library by this path, so an installed tree can be moved.
bindir_to_libdir = run_command('realpath', '--canonicalize-missing', '--no-symlinks',
                               '--relative-to', get_option('prefix') / get_option('bindir'),
                               get_option('prefix') / get_option('libdir'),
                               check: true).stdout().strip()

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DUROCE_VERSION="@0@"'.format(meson.project_version()),
                      '-DUROCE_BINDIR_TO_LIBDIR="@0@"'.format(bindir_to_libdir),
                      '-fvisibility=hidden', '-fno-strict-aliasing', '-Wshadow',
                      '-Wstrict-prototypes', '-Wmissing-prototypes', language: 'c')
if get_option('b_sanitize') != 'none'
  add_project_arguments('-DUROCE_INVARIANTS=1', language: 'c')
endif

root = include_directories('.')
# rdma-core lends its headers only: this library stands in for libibverbs.
verbs_headers = dependency('libibverbs').partial_dependency(compile_args: true)

# Each room adds to these. `stack_sources` is linked into the command, the tests and the
# benchmarks too; `abi_sources` defines other libraries' symbols, so only liburoce has it.
# `ethdev_sources` is a module that is loaded on demand, so that liburoce does not link DPDK.
# `checked_sources` is the part of the stack that has invariants, which the unit tests build again.
stack_sources = []
checked_sources = []
stack_dependencies = [verbs_headers, dependency('threads')]
abi_sources = []
# Threads and exit handlers outlast a dlclose().
abi_link_args = ['-Wl,-z,nodelete']
abi_link_depends = []
ethdev_sources = []
ethdev_dependencies = []
command_sources = []

foreach room : ['stack/base', 'stack/wire', 'stack/mem', 'stack/net', 'stack/ipc', 'stack/transport',
                'drivers/shm', 'drivers/ethdev', 'drivers/udp', 'drivers/packet', 'stack/host',
                'stack/engine', 'stack/observe', 'stack/uplink', 'stack/adapter', 'stack/cm',
                'stack/sdp', 'stack/check', 'stack/abi/verbs', 'stack/abi/rdmacm', 'stack/abi/sockets',
                'stack/abi/netlink', 'stack/abi/libc',
                'stack/abi/libc/threads', 'stack/abi/libc/loader', 'apps/uroce']
  subdir(room)
endforeach

stack_sources += checked_sources

# Fat objects let the command and the many test programs link with no second optimisation.
stack_archive = static_library('stack', stack_sources, include_directories: root,
                               c_args: cc.get_supported_arguments('-ffat-lto-objects'),
                               dependencies: stack_dependencies)
stack = declare_dependency(link_with: stack_archive, include_directories: root,
                           dependencies: stack_dependencies)
# With every room's constructor, whether or not the program calls into that room.
whole_stack = declare_dependency(link_whole: stack_archive, include_directories: root,
                                 dependencies: stack_dependencies)

# These stand side by side in the build folder, where each finds the others.
liburoce = shared_library('uroce', abi_sources, dependencies: whole_stack, install: true,
                          link_args: abi_link_args, link_depends: abi_link_depends)
command = executable('uroce', command_sources, dependencies: [whole_stack, dependency('jansson')],
                     c_args: '-fno-lto', link_args: '-fno-lto', install: true)
# All that is installed: `ninja product` builds it.
product = [liburoce, command]
if ethdev_sources.length() > 0
  product += shared_module('uroce-ethdev', ethdev_sources, name_prefix: '',
                           include_directories: root, dependencies: ethdev_dependencies,
                           install: true, install_dir: get_option('libdir') / 'uroce')
endif
product += shared_module('uroce-symbols', symbols_sources, name_prefix: '',
                         include_directories: root, dependencies: dependency('libdw'),
                         install: true, install_dir: get_option('libdir') / 'uroce')
product += import('fs').copyfile('apps/install/valgrind.supp', install: true,
                                 install_dir: get_option('libdir') / 'uroce')
subdir('apps/install')
alias_target('product', product)

if not get_option('tests').disabled()
  subdir('apps/examples')
  subdir('bench')
  # It makes no engine, so GCC takes the fork handler's loop over them for an overflow.
  executable('ceiling', ceiling_sources, dependencies: stack,
             link_args: cc.get_supported_arguments('-Wno-stringop-overflow'))
  subdir('test')
endif
