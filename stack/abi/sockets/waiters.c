/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/waiters.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "stack/adapter/waiting.h"
#include "stack/base/descriptor.h"
#include "stack/base/reactor.h"
#include "stack/sdp/hub.h"

#define SPARES_MIN 2

static void wake(struct taker *taker);
static void end_turn(struct task *task);

static struct list waiters = LIST_INITIALIZER(waiters);
static struct list spares = LIST_INITIALIZER(spares);
static unsigned int joined;
static int spares_wanted = SPARES_MIN; /* beyond those that there are */

static struct turns turns = {.wake = wake, .line = LIST_INITIALIZER(turns.line)};
static struct task turn_timer = {.run = end_turn};
static bool turn_is_timed;
static THREAD_LOCAL char this_thread;

static struct waiter *waiter_at(struct list *node)
{
	return container_of(node, struct waiter, node);
}

static void wake(struct taker *taker)
{
	struct waiter *waiter = container_of(taker, struct waiter, taker);

	store_relaxed(&waiter->woken, true);
	if (waiter->asleep)
		hub_wake(waiter->fd);
}

static void time_turn(void)
{
	if (likely(list_empty(&turns.line)) || turn_is_timed)
		return;
	turn_is_timed = true;
	reactor_schedule(&turn_timer, clock_now_ns() + TURN_NS);
}

static void end_turn(struct task *task UNUSED)
{
	hub_lock();
	turn_is_timed = false;
	turns_pass(&turns);
	time_turn();
	hub_unlock();
}

void waiters_wake(uint64_t files)
{
	list_for_each(node, &waiters)
		if (waiter_at(node)->files & files && !load_relaxed(&waiter_at(node)->woken))
			turns_note_ready(&turns, &waiter_at(node)->taker);
	time_turn();
}

struct waiter *waiters_join(uint64_t files, bool streams, uint64_t now_ns)
{
	struct waiter *waiter;

	if (list_empty(&spares)) {
		waiter = calloc(1, sizeof(*waiter));
		if (!waiter)
			return NULL;
		waiter->fd = descriptor_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	} else {
		waiter = waiter_at(spares.previous);
		list_remove(&waiter->node);
		spares_wanted++;
	}
	waiter->files = files;
	waiter->taker = (struct taker){.thread = &this_thread, .streams = streams};
	store_relaxed(&waiter->woken, false);
	list_append(&waiters, &waiter->node);
	joined++;
	waiter->leads = turns_begin_wait(&turns, &waiter->taker, now_ns);
	return waiter;
}

void waiters_expect(int change)
{
	for (spares_wanted += change; spares_wanted < 0 && !hub_is_waking(); spares_wanted++) {
		struct waiter *waiter = waiter_at(spares.next);

		list_remove(&waiter->node);
		descriptor_close(waiter->fd);
		free(waiter);
	}
}

void waiters_leave(struct waiter *waiter)
{
	if (waiter->taker.streams && turns_end_wait(&turns, &waiter->taker, clock_now_ns()) &&
	    !waiter->leads)
		adapter_note_takeover();
	list_remove(&waiter->node);
	joined--;
	if (waiter->fd < 0) {
		free(waiter);
		return;
	}
	list_append(&spares, &waiter->node);
	waiters_expect(-1);
}

unsigned int waiters_count(void)
{
	return joined;
}

/* The sleeper that lay down last hears of completions, so that no other thread must pass them on.
 */
void waiter_set_asleep(struct waiter *waiter, bool asleep)
{
	struct list *node = waiters.previous;

	waiter->asleep = asleep;
	while (node != &waiters && !waiter_at(node)->asleep)
		node = node->previous;
	hub_set_sentry(node != &waiters ? waiter_at(node)->fd : -1);
}

void waiters_forget(void)
{
	list_init(&waiters);
	list_init(&spares);
	spares_wanted = SPARES_MIN;
	joined = 0;
	turns = (struct turns){.wake = wake, .line = LIST_INITIALIZER(turns.line)};
	turn_is_timed = false;
}
