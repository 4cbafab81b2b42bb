simulated_link = files('sim.c')
simulated_crowd = files('crowd.c')
