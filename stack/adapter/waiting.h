/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The one wait of the program's threads, for completion channels, rdma_cm channels and streams. It
 * follows stack/engine/policy.h. The caller keeps signal handlers and cancellation out of these
 * calls, except within `sleep`.
 */
#pragma once

#include <poll.h>

#include "stack/base/clock.h"
#include "stack/base/compiler.h"

/* The most descriptors that `sleep` is given. */
#define WAIT_LINKS_MAX 67

struct waiting {
	/* Runs the engine once: adapter_poll(), or something that calls it. */
	bool (*progress)(void);
	/*
	 * Returns 0 to go on, how many events there are, or -errno. Unless `thorough`, the engine
	 * has done nothing since the last look, which was a moment ago.
	 */
	int (*look)(struct waiting *waiting, bool thorough);
	/* Sleeps on its own descriptors and these, whose `revents` it sets. Returns as `look`. */
	int (*sleep)(struct waiting *waiting, struct pollfd *links, unsigned int count,
		     uint64_t timeout_ns);
	uint64_t deadline_ns;
	/* Only rdma_cm events are awaited, so threads that carry data have the engine first. */
	bool gives_way;
	bool has_looked; /* just before the call */
};

/* Returns the first result of `look` or `sleep` that is not 0, or -ETIMEDOUT. */
int adapter_wait(struct waiting *waiting);

/* For a call that has found events without adapter_wait(), or more than that was told of. */
void adapter_note_events(unsigned int events);
/* For a call that has moved bulk; and a thread that goes on where a busy one has left off. */
void adapter_note_work(size_t bytes);
void adapter_note_takeover(void);

/* Does the program's sched_yield(), if this thread has just polled in vain. Returns whether so. */
bool adapter_yield(void);
