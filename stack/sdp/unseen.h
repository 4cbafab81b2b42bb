/* SPDX-License-Identifier: BSD-3-Clause */
/* What can be known of a program's reads and waits that pass no wrapper. */
#pragma once

#include <stdbool.h>

/* Whether the process has mapped an io_uring. Once true it stays so. It needs the hub's lock. */
bool unseen_ring_exists(void);
/* For one that is about to be made. Safe from any thread. */
void unseen_ring_expect(void);

#define UNSEEN_READS_REASON "the program can read past the C library"

/* Whether it has been found to have code that could. All of these are safe from any thread. */
bool unseen_reads_exist(void);
/* It has found its way to such code; or is loading more, which may have some. */
void unseen_reads_expect(void);
void unseen_code_expect(void);
/* Searches what may be new. It takes the loader's lock, so the hub's must not be held. */
void unseen_code_search(void);

/* False if each of the program's threads sleeps for something that is no stream. */
bool unseen_wait_is_possible(void);
