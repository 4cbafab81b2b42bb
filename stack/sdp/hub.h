/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a process's streams share: one lock, one completion queue, and one queue of receive buffers,
 * which is why an idle stream holds none. Whichever thread holds the lock does the work that has
 * arrived; when no thread of the program attends, the control thread does.
 *
 * Everything in this room needs the lock, unless it says otherwise.
 */
#pragma once

#include "stack/adapter/adapter.h"
#include "stack/base/list.h"
#include "stack/sdp/stream.h"

/* The depth of a member's send queue. */
#define HUB_SEND_DEPTH STREAM_SLOTS
#define HUB_INLINE_MAX 128

/* Set while this thread moves bulk, so that it lets others have the lock first. */
extern THREAD_LOCAL bool hub_gives_way;

void hub_lock(void);
/* First serves whatever has arrived. */
void hub_unlock(void);

/* Lends this thread to the adapter for one round, if there are streams. True if it had work. */
bool hub_poll(void);

/* Takes the completions, and runs every member that has news. */
void hub_serve(void);

/*
 * Between these two, the caller promises to take the lock again soon, so that nobody is woken for
 * a completion. Neither needs the lock, and hub_leave() must not have it.
 */
void hub_attend(void);
void hub_leave(void);

/* Whether completions wait to be taken. Needs no lock. */
bool hub_has_news(void);
/* Whether hub_serve() would run a member, who may tell an owner of something. */
bool hub_has_work(void);

/* Names the eventfd of a sleeping thread, to be woken instead of the control thread; or -1. */
void hub_set_sentry(int fd);
/* Writes to a sleeping thread's eventfd, once the lock is free. */
void hub_wake(int fd);
/* Whether an eventfd that either was given may be about to be written, and so must stay open. */
bool hub_is_waking(void);

/* In a forked child: the streams were the parent's, and the lock is still held. */
void hub_forget(void);

/* A queue pair on the hub. Its send requests have the ID 0. */
struct member {
	struct qp *qp;
	uint32_t qpn;
	/* `message` is what a receive brought, and is the callee's. It must not leave the hub. */
	void (*completed)(struct member *member, const struct ibv_wc *completion,
			  struct chunk *message);
	/* Follows hub_touch(), once for a batch. */
	void (*run)(struct member *member);
	struct list touched;
	struct member *next_in_bucket;
};

/* These two give the member its queue pair, in the RESET state, and take it away. */
int hub_join(struct member *member, uint64_t patience_ns);
void hub_part(struct member *member);
/* Whether it has no member, and no thread is in a call. */
bool hub_is_unused(void);

void hub_touch(struct member *member);

/* Passes on every completion so far, without running anybody. */
void hub_collect(void);

/* A key for all of this process's memory, which no peer can use. */
uint32_t hub_local_key(void);
