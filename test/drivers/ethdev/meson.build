if ethdev_sources.length() > 0
  test('ethdev', executable('test_ethdev', files('chain.c', 'module.c', 'queue.c'),
                            dependencies: unit,
                            c_args: '-DMODULE_FOLDER="@0@"'.format(meson.project_build_root())),
       kwargs: unit_test)
endif
