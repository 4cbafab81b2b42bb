/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Waiting for the descriptor of a completion channel or an rdma_cm channel. It is the kernel's, and
 * is readable exactly while an event waits, so any call can wait for it. These only make that
 * faster, by lending the thread to the adapter. All are safe from any thread and from a handler.
 */
#pragma once

#include <poll.h>
#include <signal.h>

#include "stack/base/compiler.h"

/* The kernel's default for fs.nr_open. */
#define CHANNEL_FDS_MAX (1 << 20)
/* A wait's descriptors are copied to the stack, so a longer list is left to the kernel. */
#define CHANNEL_ENTRIES_MAX 1024

/* What comes through a descriptor, or through those of an epoll set. It is only a hint. */
enum channel_kind {
	CHANNEL_NONE,
	CHANNEL_CM,
	CHANNEL_COMPLETIONS,
};

extern atomic_int channels_highest; /* -1 until there has been a channel */
extern _Atomic uint8_t channel_kinds[CHANNEL_FDS_MAX];

static inline bool channels_in_use(void)
{
	return unlikely(load_relaxed(&channels_highest) >= 0);
}

static inline enum channel_kind channel_kind(int fd)
{
	return unlikely(fd <= load_relaxed(&channels_highest) && fd >= 0)
		       ? load_relaxed(&channel_kinds[fd])
		       : CHANNEL_NONE;
}

void channel_set_kind(int fd, enum channel_kind kind);

/* A call of the program's that waits for descriptors, some of them channels. */
struct channel_wait {
	enum channel_kind kind; /* the greatest among them */
	const struct pollfd *entries;
	nfds_t count;
	const sigset_t *signals; /* the mask to wait under, or NULL */
	uint64_t timeout_ns;	 /* or NEVER; afterwards, what is left of it */
	/* Makes the call with no timeout, and returns its result or -errno. */
	int (*try_call)(struct channel_wait *wait);
};

/* Returns the call's result or -errno; or 0, if the caller must still make the call itself. */
int channels_wait(struct channel_wait *wait);

/*
 * Precedes a blocking read of a channel, and is interrupted, restarted and cancelled like one.
 * `has_event` must not block. Returns -EINTR; or 0, when the caller should go on to the read.
 */
int channel_await(int fd, enum channel_kind kind, bool (*has_event)(void *channel), void *channel);

/* The wrapper of sigaction() tells of each handler, and sets its bit here before running it. */
void channel_note_handler(int number, int flags);
extern THREAD_LOCAL _Atomic uint64_t signals_handled;
