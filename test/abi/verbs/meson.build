# These see only what liburoce exports. Each program has a network namespace, and so an adapter,
# of its own.
unshare = find_program('unshare', native: true)
verbs_rig = static_library('verbs_rig', 'rig.c', include_directories: root,
                           dependencies: [criterion, verbs_headers])
sanitizer_options = {
  # With its own signal stack, ASan trips over the frames that a cancelled thread abandoned.
  'ASAN_OPTIONS': 'use_sigaltstack=0',
  # TSan would call liburoce's sigaction() before it is ready to run instrumented code.
  'TSAN_OPTIONS': 'handle_segv=0:handle_sigbus=0:handle_sigfpe=0',
}

foreach name, part : {
  'verbs': [files('batch.c', 'completions.c', 'edges.c', 'forks.c', 'helpers.c', 'lifetimes.c',
                  'memory.c', 'services.c'), unit_test],
  'verbs_process': [files('confinement.c', 'faults.c', 'probe.c', 'unmapping.c',
                          'xrc_files.c'), unit_test],
  'verbs_limits': [files('limits.c'), unit_test],
  'verbs_interruptions': [files('interruptions.c', 'sleeper.c'), unit_test],
  'verbs_sleeping': [files('sleeper.c', 'sleeping.c'), threaded_test],
  'verbs_threads': [files('threads.c'), threaded_test],
}
  program = executable('test_' + name, part[0], include_directories: root,
                       link_with: [verbs_rig, liburoce], dependencies: [criterion, verbs_headers])
  test(name, unshare, args: ['--map-root-user', '--net', program], env: sanitizer_options,
       kwargs: part[1])
endforeach
