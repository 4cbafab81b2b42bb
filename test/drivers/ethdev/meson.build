if ethdev_sources.length() > 0
  test('ethdev', executable('test_ethdev', files('chain.c', 'module.c', 'queue.c'),
                            dependencies: unit,
                            c_args: '-DMODULE_FOLDER="@0@"'.format(meson.project_build_root())),
       kwargs: unit_test)

  # test_cards.py runs these two, and bench/run the first.
  shared_library('rte_net_model', files('model/card.c', 'model/device.c', 'model/queues.c', 'model/wire.c'),
                 dependencies: [dpdk.as_system(), cc.find_library('rte_bus_vdev'), ours_first, stack],
                 override_options: 'b_lto=false')
  executable('dpdk_program', 'dpdk_program.c',
             dependencies: [dpdk.as_system(), dependency('libibverbs')])
endif
