/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves `uroce stat` and `uroce capture` on the control thread. Until asked, it costs nothing. */
#pragma once

/* Once the engines and the port are up. A failure is logged, and stops nothing else. */
void observer_start(void);
/* Leaves the counters now, as an exit does. */
void observer_conclude(void);
