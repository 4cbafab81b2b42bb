/* SPDX-License-Identifier: BSD-3-Clause */
/* What a process says of itself: to `uroce stat`, and with --counters as it exits. */
#pragma once

#include <stdio.h>

#include "stack/observe/observation.h"

/* Where the walk over the queue pairs has got to. Start with zeros. */
struct report_cursor {
	unsigned int engine;
	uint32_t qpn;
};

/* Writes one line of JSON: counters, port, lcores and streams. Returns 0 or -errno. */
int report_process(int fd);

/* Names who writes the objects of the list of streams, on the control thread. */
void report_set_streams(void (*print)(FILE *line));

/*
 * Writes the records of some more queue pairs, holding each engine for a few microseconds at a
 * time. Returns 1 while there are more, then 0; or -errno.
 */
int report_queue_pairs(int fd, struct report_cursor *cursor);
/* Has this process, but no forked child, append its counters to `path` as it exits. NULL is none.
 */
void report_counters_at_exit(const char *path);
/* Appends them now. */
void report_conclude(void);
