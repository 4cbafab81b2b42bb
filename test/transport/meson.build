test('transport',
     executable('test_transport',
                files('behaviour.c', 'bursts.c', 'congestion.c', 'delivery.c', 'errors.c', 'explain.c',
                      'express.c', 'loss.c', 'receives.c'),
                simulated_link, fabric_sources, dependencies: unit),
     kwargs: unit_test)
test('crowds', executable('test_crowds', 'crowds.c', simulated_crowd, dependencies: unit),
     kwargs: unit_test)
