test('shm', executable('test_shm', files('link.c', 'references.c'), dependencies: unit), kwargs: unit_test)
