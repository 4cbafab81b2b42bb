test('mem', executable('test_mem', files('guard.c', 'intervals.c', 'keys.c', 'regions.c'),
                       dependencies: unit),
     kwargs: unit_test)
