test('net', executable('test_net', files('address.c', 'neighbour.c', 'path.c', 'port.c', 'qos.c',
                                         'roce_filter.c', 'world.c'), dependencies: unit),
     kwargs: threaded_test)
