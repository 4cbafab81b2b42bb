/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An engine owns a set of queue pairs, one queue of each link, and their timers. Only the thread
 * that holds it may touch them: its lcore (lcore.h), an application thread that posts or polls
 * (inline.h), or the background thread (background.h). The program's signal handlers wait while
 * their thread holds one, and run as it lets go (stack/base/signals.h).
 */
#pragma once

#include <pthread.h>

#include "stack/base/signals.h"
#include "stack/base/thread.h"
#include "stack/engine/background.h"
#include "stack/engine/custody.h"
#include "stack/engine/flush.h"
#include "stack/engine/inline.h"
#include "stack/engine/lcore.h"
#include "stack/engine/links.h"
#include "stack/engine/receivers.h"
#include "stack/host/host.h"
#include "stack/transport/qp.h"

enum engine_mode {
	ENGINE_INLINE, /* run by whichever thread posts or polls, and otherwise in the background */
	ENGINE_PINNED,
	ENGINE_INHERITED, /* the parent's, in a forked child: it never runs again */
};

struct engine {
	enum engine_mode mode;
	int cpu;
	struct lcore lcore;

	CACHE_ALIGNED struct spinlock lock;
	int cancel_state;     /* the holder's, to restore when it lets go */
	atomic_uint waiters;  /* threads that want the lock: see engine_let_waiters_in() */
	uint32_t entries;     /* times that it was taken since the clock was read */
	_Atomic pid_t holder; /* the thread that last took it to do more than look */
	atomic_uint exact_clock_users;
	uint32_t handed_over; /* frames, to other engines */
	struct inline_progress progress;
	struct custody custody;
	struct background background;
	struct receivers receivers;
	struct transport transport;
	struct host host;

	struct standstill standstill;
	const struct outbound_policy *outbound_policy;
	uint8_t scratch[FRAME_MAX];
};

struct engine_options {
	unsigned int index;
	int cpu;	     /* of its lcore, or -1 for inline progress */
	const char *capture; /* the file of --capture, or NULL */
	const struct frame_monitor *monitor;
	bool go_back_n;
	unsigned int exact_clock_users;
};

/* Makes an engine and starts its thread. It lasts as long as the process. Returns 0 or -errno. */
int engine_create(const struct engine_options *options, struct engine **engine);
/* Takes the engine, with the time brought up to date. */
void engine_enter(struct engine *engine);
/* The same for the queue pair's engine, which it returns. */
struct engine *engine_enter_owner(const struct qp *qp);
/* Sends what has become due, and lets go. */
void engine_leave(struct engine *engine);
COLD void engine_wait_for_lock(struct engine *engine);
/*
 * For a signal handler or an allocator, which the holder may have called or be waiting for. False
 * if the holder is this thread, or stays asleep. One that only lacks a core is waited for.
 */
bool engine_lock_unless_stuck(struct engine *engine);
/* The engine's own thread would retake the lock at once, so it calls this between rounds. */
void engine_let_waiters_in(struct engine *engine);
/* With the engine held: receives, acts on deadlines and sends. Returns the frames handled. */
unsigned int engine_round(struct engine *engine);

/* Whether an application's thread may be cancelled. It is read with an engine held. */
extern atomic_bool cancellation_expected;
#define CANCEL_STATE_UNTOUCHED (-1)

static inline void engine_note_holder(struct engine *engine)
{
	store_relaxed(&engine->holder, thread_id());
}

/* The holder makes system calls that are cancellation points, and must not die with the lock. */
static inline void engine_forbid_cancellation(struct engine *engine)
{
	engine_note_holder(engine);
	engine->cancel_state = CANCEL_STATE_UNTOUCHED;
	if (unlikely(load_relaxed(&cancellation_expected)))
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &engine->cancel_state);
}

static inline bool engine_trylock(struct engine *engine)
{
	signals_hold();
	if (!spin_trylock(&engine->lock)) {
		signals_release();
		return false;
	}
	engine_forbid_cancellation(engine);
	return true;
}

static ALWAYS_INLINE void engine_lock(struct engine *engine)
{
	signals_hold();
	if (unlikely(!spin_trylock(&engine->lock)))
		engine_wait_for_lock(engine);
	engine_forbid_cancellation(engine);
}

static inline void engine_unlock(struct engine *engine)
{
	int cancel_state = engine->cancel_state;

	spin_unlock(&engine->lock);
	if (unlikely(cancel_state != CANCEL_STATE_UNTOUCHED))
		pthread_setcancelstate(cancel_state, NULL);
	signals_release();
}

static inline void engine_read_clock(struct engine *engine)
{
	engine->transport.now_ns = clock_now_ns();
	engine->transport.now_is_exact = true;
}

/* Unless that engine is held, a connected queue pair may be moving to another: see steering.h. */
static inline struct engine *engine_of(const struct qp *qp)
{
	return container_of(__atomic_load_n(&qp->transport, __ATOMIC_RELAXED), struct engine,
			    transport);
}

/* Takes the queue pair's engine, like engine_lock(), and returns it. */
static inline struct engine *engine_lock_owner(const struct qp *qp)
{
	for (;;) {
		struct engine *engine = engine_of(qp);

		engine_lock(engine);
		if (likely(engine == engine_of(qp)))
			return engine;
		engine_unlock(engine);
	}
}

static inline void engine_count(struct engine *engine, enum counter counter)
{
	count(&engine->transport.counters, counter);
}

static inline const struct whereabouts *engine_whereabouts(const struct engine *engine,
							   uint32_t qpn)
{
	return engine->mode == ENGINE_PINNED ? load_acquire(&whereabouts[qpn_block(qpn)]) : NULL;
}

/* Whether the engine could own any queue pair in the QPN's block. */
static inline bool engine_may_own(const struct engine *engine, uint32_t qpn)
{
	return leases_include(&engine->host.leases, qpn) || engine_whereabouts(engine, qpn);
}

/* One that the engine owns now; or NULL. */
static ALWAYS_INLINE struct qp *engine_find_qp(const struct engine *engine, uint32_t qpn)
{
	const struct whereabouts *block = engine_whereabouts(engine, qpn);
	unsigned int away = block ? load_relaxed(&block->away[qpn % QPN_BLOCK_SIZE]) : 0;

	if (likely(!away))
		return leases_find_qp(&engine->host.leases, qpn);
	return away == engine->transport.index + 1 ? block->lease->qps[qpn % QPN_BLOCK_SIZE] : NULL;
}
