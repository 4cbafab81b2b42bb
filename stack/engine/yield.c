/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/yield.h"

#include "stack/base/priority.h"
#include "stack/base/thread.h"
#include "stack/engine/engine.h"

#define SHUT_OUT_YIELDS 16
#define RANK_CHECK_NS (10 * MILLISECOND)

THREAD_LOCAL unsigned int empty_polls;

static THREAD_LOCAL bool crowded; /* the last yield let another thread run */

/* Answering reaches cancellation points with a lock held. */
static void answer_doorbells(struct engine *engine)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	custody_answer(engine, engine->receivers.doorbells_fd);
	pthread_setcancelstate(cancel_state, NULL);
}

/*
 * Whoever gets the core may be the very peer that a held ACK is for. In a crowd a poller also takes
 * a lease, since it is away for long enough to seem to have stopped, and the background thread
 * would only join the crowd.
 */
static bool prepare_engine(struct engine *engine)
{
	bool renewed = false;

	if (load_relaxed(&engine->waiters) || !engine_trylock(engine))
		return false;
	if (crowded && load_relaxed(&engine->custody.keeper) != KEEPER_WAITER &&
	    custody_may_keep(engine)) {
		engine_read_clock(engine);
		renewed = custody_take_lease(engine, KEEPER_PROGRAM, true);
	}
	transport_release_acks(&engine->transport);
	engine_leave(engine);
	if (renewed)
		answer_doorbells(engine);
	return true;
}

/* If the engine is never free, its holder may be a thread of lower priority that has no core. */
void yield_core(struct engine *engine)
{
	static THREAD_LOCAL unsigned int shut_out;
	static THREAD_LOCAL uint64_t next_rank_check_ns;
	uint64_t before_ns;
	uint64_t away_ns;

	empty_polls = 0;
	if (!engine || prepare_engine(engine))
		shut_out = 0;
	else if (++shut_out % SHUT_OUT_YIELDS == 0)
		let_any_thread_run();
	before_ns = clock_now_ns();
	if (before_ns >= next_rank_check_ns && !thread_is_ours()) {
		next_rank_check_ns = before_ns + RANK_CHECK_NS;
		threads_outrank_caller();
		before_ns = clock_now_ns();
	}
	sched_yield();
	away_ns = clock_now_ns() - before_ns;
	if (engine && away_ns >= MILLISECOND && engine_trylock(engine)) {
		engine_read_clock(engine);
		transport_note_delay(&engine->transport, away_ns);
		engine_unlock(engine);
	}
	crowded = away_ns >= CROWDED_YIELD_NS;
}

void yield_if_due(struct engine *engine)
{
	static THREAD_LOCAL uint64_t yield_at_ns;
	uint64_t now_ns = clock_now_ns();

	if (empty_polls == POLLS_PER_LOOK)
		yield_at_ns = now_ns + (crowded ? YIELD_CROWDED_NS : YIELD_ALONE_NS);
	else if (now_ns >= yield_at_ns)
		yield_core(engine);
}
