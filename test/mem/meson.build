test('mem', executable('test_mem', files('guard.c', 'intervals.c', 'keys.c', 'regions.c'),
                       dependencies: unit, link_args: '-lm'),
     kwargs: unit_test)
