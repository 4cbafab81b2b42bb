test('directory',
     executable('test_directory', files('directory.c', 'members.c', 'services.c', 'strangers.c'),
                dependencies: unit),
     kwargs: unit_test)
test('fanout', executable('test_fanout', 'fanout.c', dependencies: unit), kwargs: unit_test)
