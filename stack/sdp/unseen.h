/* SPDX-License-Identifier: BSD-3-Clause */
/* What can be known of a program's reads and waits that pass no wrapper. Safe from any thread. */
#pragma once

#include <stdbool.h>

#define UNSEEN_RING "the program has an io_uring"
#define UNSEEN_CALLS "the program can read past the C library"

/* One of those, for good, once the program is known to have the means; or NULL. */
const char *unseen_reads(void);
void unseen_reads_expect(const char *means);

/* It is loading or making more code, which may have them. */
void unseen_code_expect(void);
/* Searches libraries that may be new. It takes the loader's lock, so the hub's must not be held. */
void unseen_search_libraries(void);
/* Looks for rings and for code that was made at run time, unless it has just done so. */
void unseen_search_mappings(void);

/* False if each of the program's threads sleeps for something that is no stream. */
bool unseen_wait_is_possible(void);
