test('base', executable('test_base', files('call_sites.c', 'reactor.c', 'timers.c'), dependencies: unit),
     kwargs: threaded_test)
test('settings', executable('test_settings', files('settings.c'), dependencies: unit),
     kwargs: unit_test)
test('signals', executable('test_signals', files('log.c', 'signals.c'), dependencies: unit),
     kwargs: unit_test)
