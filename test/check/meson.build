test('check', executable('test_check', files('buffers.c', '../../stack/check/buffers.c'),
                         dependencies: unit),
     kwargs: unit_test)
