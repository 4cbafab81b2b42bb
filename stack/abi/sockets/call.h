/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A socket call, from its start to its end. It holds the hub's lock except while it waits, and
 * like a system call it is not broken into: signal handlers run once it has ended.
 */
#pragma once

#include "stack/abi/sockets/file.h"
#include "stack/abi/sockets/waiters.h"
#include "stack/adapter/waiting.h"

#define WAIT_FDS_ADDED (1 + WAIT_LINKS_MAX)

/* False when the caller is the stack itself, whose calls go to the kernel. */
bool call_begin(void);
void call_end(void);

/* Begins a call on that descriptor, whose file then outlives the call. Or returns NULL. */
struct file *call_begin_on(int fd);
/* The same, if it is a stream, and the descriptor still stands for it. */
struct socket *call_begin_on_stream(int fd);

/* Looks at the links once, without waiting. Returns whether they had anything. */
bool call_progress(void);

/* One call's waiting. Zero it, then set what applies. */
struct wait {
	uint64_t files;		 /* the bits of those that it waits for */
	uint64_t timeout_ns;	 /* or NEVER; counted from the first wait */
	const sigset_t *signals; /* the mask to wait under */
	struct pollfd
		*kernel; /* further descriptors; if several, with room for WAIT_FDS_ADDED more */
	nfds_t kernel_count;
	bool spin;	   /* it waits for the links, so it runs the engine */
	bool streams;	   /* its thread does nothing but move bulk: see stack/sdp/turns.h */
	bool firm;	   /* no signal or cancellation ends it */
	bool naps;	   /* nothing will wake it */
	bool wants_waking; /* so it leaves only if many wait */
	bool may_leave;	   /* to wait in the kernel, which takes no descriptor of ours */

	uint64_t deadline_ns;
};

/*
 * Returns 0 when the caller should look again, -ETIMEDOUT, -EINTR, or another -errno. -ERESTART
 * means that it should leave, with what `timeout_ns` then has.
 */
int call_wait(struct wait *wait);

/* Waits for news of a file, which may be NULL, for at most that long. No signal ends it. */
void call_pause(const struct file *file, uint64_t duration_ns);

/* In a forked child, during the call that spans the fork. */
void call_forget_others(void);
