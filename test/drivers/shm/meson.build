test('shm', executable('test_shm', files('link.c'), dependencies: unit), kwargs: unit_test)
