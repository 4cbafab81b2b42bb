# liburoce comes first, so its symbols win as they do when it is preloaded.
test('rdmacm', executable('test_rdmacm', files('channel.c', 'connection.c', 'ends.c'),
                          include_directories: root, link_with: liburoce,
                          dependencies: [criterion, dependency('librdmacm')]),
     kwargs: unit_test)
