/* SPDX-License-Identifier: BSD-3-Clause */
/* What /proc shows of a program's reads and waits that pass no wrapper. */
#pragma once

#include <stdbool.h>

/* Whether the process has mapped an io_uring. Once true it stays so. It needs the hub's lock. */
bool unseen_ring_exists(void);
/* For one that is about to be made. Safe from any thread. */
void unseen_ring_expect(void);

/* False if each of the program's threads sleeps for something that is no stream. */
bool unseen_wait_is_possible(void);
