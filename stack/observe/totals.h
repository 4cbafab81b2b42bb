/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The counters of all the adapter's processes together, which never fall when one of them ends.
 * A reader makes a file of totals, one for each user and network namespace. A process adds what it
 * has counted since the last time: when a reader asks, and as it exits.
 */
#pragma once

#include "stack/base/counters.h"

/* Brings the user's totals up to date, and reads them. It needs no adapter. 0 or -errno. */
int totals_read(uint64_t totals[COUNTERS]);

/* Adds this process's part to a reader's file, unless that is laid out by another version. */
int totals_add(int file, uint32_t layout);
/* The same for the user's own file, if a reader has ever made it. */
void totals_add_at_exit(void);
