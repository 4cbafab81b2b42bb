product += shared_library('ibverbs', 'alias.c', soversion: 1, link_with: liburoce,
                          link_depends: verbs_versions,
                          link_args: [verbs_versions_argument, '-Wl,--no-as-needed',
                                      liburoce.full_path()],
                          install: true, install_dir: get_option('libdir') / 'uroce',
                          install_rpath: '$ORIGIN/..')
