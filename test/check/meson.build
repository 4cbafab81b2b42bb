under_test = files('../../stack/check/buffers.c', '../../stack/check/checksum.c')
test('check', executable('test_check', files('buffers.c', 'checksum.c'), under_test,
                         dependencies: unit),
     kwargs: unit_test)
