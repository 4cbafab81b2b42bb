# Every `.timeout` is TEST_SECONDS: Criterion leaks when one test's ends before an earlier one's.
criterion = declare_dependency(dependencies: criterion, link_args: '-fno-lto',
                               compile_args: ['-fno-lto', '-DTEST_SECONDS=100'])
if get_option('b_sanitize') == 'thread'
  runner = static_library('runner', 'plain.c', include_directories: root, dependencies: criterion)
  wrapping = []
else
  runner = static_library('runner', 'fixtures.c', dependencies: criterion)
  wrapping = ['-Wl,--wrap=criterion_internal_test_main']
endif
criterion = declare_dependency(dependencies: criterion, link_whole: runner, link_args: wrapping)

test('runner', executable('test_runner', 'failing_fini.c', dependencies: criterion),
     suite: ['unit', 'threads'], should_fail: true)
