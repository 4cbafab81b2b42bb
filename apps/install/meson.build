# What is installed beside the programs.
header = files('../../stack/uroce.h')
install_headers(header)
import('pkgconfig').generate(name: 'uroce', description: 'A RoCEv2 RDMA adapter in software',
                             libraries: ['-L${libdir}', '-luroce'], requires: 'libibverbs')

pages = {'3': header}
# The command's page comes from its --help.
if meson.can_run_host_binaries()
  pages += {'1': command}
endif
foreach section, source : pages
  product += custom_target(input: ['manual.py', 'uroce.@0@.in'.format(section), source],
                           output: 'uroce.' + section, capture: true,
                           command: [find_program('python3'), '@INPUT0@', '@INPUT1@',
                                     meson.project_version(), '@INPUT2@'],
                           install: true, install_dir: get_option('mandir') / 'man' + section)
endforeach

install_data('completion.sh', rename: 'uroce',
             install_dir: get_option('datadir') / 'bash-completion/completions')
configure_file(input: 'uroce.service.in', output: 'uroce.service',
               configuration: {'bindir': get_option('prefix') / get_option('bindir')},
               install_dir: 'lib/systemd/system')

doc_folder = get_option('datadir') / 'doc/uroce'
install_data('../../README.md', '../../CHANGELOG.md', install_dir: doc_folder)
install_subdir('../../docs', install_dir: doc_folder)
install_subdir('../examples', install_dir: doc_folder, exclude_files: 'meson.build')
