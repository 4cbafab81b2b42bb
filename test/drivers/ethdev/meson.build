if ethdev_sources.length() > 0
  test('ethdev', executable('test_ethdev', files('chain.c', 'module.c', 'queue.c'),
                            dependencies: unit,
                            c_args: '-DMODULE_FOLDER="@0@"'.format(meson.project_build_root())),
       kwargs: unit_test)

  # test_cards.py runs these two.
  shared_library('model_nic', files('model/bursts.c', 'model/control.c'), include_directories: root,
                 dependencies: [dpdk.as_system(), ours_first], c_args: '-fvisibility=default',
                 override_options: 'b_lto=false')
  executable('dpdk_program', 'dpdk_program.c',
             dependencies: [dpdk.as_system(), dependency('libibverbs')])
endif
