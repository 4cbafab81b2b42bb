test('udp', executable('test_udp', files('checker.c', 'steering.c'), dependencies: unit),
     kwargs: unit_test)
