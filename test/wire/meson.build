test('wire', executable('test_wire', files('frames.c', 'icrc.c'), dependencies: unit), kwargs: unit_test)
