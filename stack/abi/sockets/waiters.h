/* SPDX-License-Identifier: BSD-3-Clause */
/* The threads that wait in a socket call, and how they are woken. All this needs the hub's lock. */
#pragma once

#include "stack/base/compiler.h"
#include "stack/sdp/turns.h"

struct waiter {
	struct list node;
	struct taker taker;
	uint64_t files;
	atomic_bool woken;
	bool asleep;
	bool leads; /* it may run the engine */
	int fd;	    /* an eventfd, or -errno */
};

/* For the calling thread. Returns NULL if memory is short. */
struct waiter *waiters_join(uint64_t files, bool streams, uint64_t now_ns);
void waiters_leave(struct waiter *waiter);
unsigned int waiters_count(void);

void waiter_set_asleep(struct waiter *waiter, bool asleep);

/* Wakes those that wait for any of these files. */
void waiters_wake(uint64_t files);

/* Changes for how many threads a descriptor is kept ready. */
void waiters_expect(int change);

/* In a forked child. */
void waiters_forget(void);
