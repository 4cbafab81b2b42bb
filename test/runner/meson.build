# Every `.timeout` is TEST_SECONDS: Criterion leaks when one test's ends before an earlier one's.
criterion = declare_dependency(dependencies: criterion, link_args: '-fno-lto',
                               compile_args: ['-fno-lto', '-DTEST_SECONDS=100'])
if get_option('b_sanitize') == 'thread'
  runner = static_library('runner', 'plain.c', include_directories: root, dependencies: criterion)
  wrapping = []
else
  runner = static_library('runner', 'fixtures.c', include_directories: root,
                          dependencies: criterion)
  wrapping = ['-Wl,--wrap=criterion_internal_test_main', '-Wl,--wrap=criterion_send_assert']
endif
criterion = declare_dependency(dependencies: criterion, link_whole: runner, link_args: wrapping)

# One program each, since any failure in a program would hide a case that wrongly passes.
foreach name : ['child', 'exit', 'fini']
  test('runner_' + name,
       executable('test_runner_' + name, 'failing_' + name + '.c', dependencies: criterion),
       suite: ['unit', 'threads'], should_fail: true)
endforeach
