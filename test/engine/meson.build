test('engine',
     executable('test_engine', files('../adapter/pair.c', 'drops.c', 'fork.c', 'order.c', 'posts.c',
                                     'policy.c', 'receivers.c', 'single_copy.c', 'unsent.c'),
                dependencies: unit),
     kwargs: unit_test)
