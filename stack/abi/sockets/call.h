/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A socket call, from its start to its end. It holds the hub's lock except while it waits, and
 * like a system call it is not broken into: signal handlers run once it has ended.
 */
#pragma once

#include "stack/abi/sockets/file.h"

/* False when the caller is the stack itself, whose calls go to the kernel. */
bool call_begin(void);
void call_end(void);

/* Begins a call on that descriptor, whose file then outlives the call. Or returns NULL. */
struct file *call_begin_on(int fd);
/* The same, if it is a socket. */
struct socket *call_begin_on_socket(int fd);

/* A whole call that may block, which is made again for as long as `attempt` gives -ERESTART. */
int call_with_restarts(int fd, int (*attempt)(struct socket *socket, const void *arguments),
		       const void *arguments);

/* Memory that lasts until the call ends, for once in each call; or NULL. */
void *call_scratch(size_t size);

/* Looks at the links once, without waiting. */
void call_progress(void);

/* One call's waiting. Zero it, then set what applies. */
struct wait {
	uint64_t files;		 /* the bits of those that it waits for */
	uint64_t timeout_ns;	 /* or NEVER; counted from the first wait */
	const sigset_t *signals; /* the mask to wait under */
	struct pollfd *kernel;	 /* further descriptors, with room for one more */
	nfds_t kernel_count;
	bool spin; /* streams are among the files */
	bool firm; /* the adapter is using the caller's buffer: no signal or cancellation ends it */

	uint64_t deadline_ns;
	uint64_t spin_end_ns;
};

/* Returns 0 when the caller should look again, -ETIMEDOUT, -EINTR, or another -errno. */
int call_wait(struct wait *wait);

/*
 * Waits as a blocking socket does, under the timeout that it is given, which is 0 for none.
 * Returns 0, -EAGAIN, -EINTR, or -ERESTART to have the call made again once the handlers have run.
 */
int call_block(struct wait *wait, const struct socket *socket, uint64_t timeout_ns);

/* Wakes the calls that wait for any of these. */
void call_wake(uint64_t files);

/*
 * From here on this thread shuts the streams. The kernel would have ended the other threads first,
 * so after a call that failed, call_yield_to_exit() keeps one from acting on that.
 */
void call_begin_exit(void);
void call_yield_to_exit(void);

/* In a forked child, during the call that spans the fork. */
void call_forget_others(void);
