/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/yield.h"

#include "stack/base/priority.h"
#include "stack/base/thread.h"
#include "stack/engine/engine.h"

#define SHUT_OUT_YIELDS 16
#define RANK_CHECK_NS (10 * MILLISECOND)

THREAD_LOCAL unsigned int empty_polls;

/*
 * Whoever gets the core may be the very peer that a held ACK is for. And if the engine is never
 * free, its holder may be a thread of lower priority from which this one has taken the core.
 */
static bool yield_core(struct engine *engine)
{
	static THREAD_LOCAL unsigned int shut_out;
	static THREAD_LOCAL uint64_t next_rank_check_ns;
	uint64_t before_ns;
	uint64_t away_ns;

	if (engine && !load_relaxed(&engine->waiters) && engine_trylock(engine)) {
		transport_release_acks(&engine->transport);
		engine_leave(engine);
		shut_out = 0;
	} else if (engine && ++shut_out % SHUT_OUT_YIELDS == 0) {
		let_any_thread_run();
	}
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
	return away_ns >= CROWDED_YIELD_NS;
}

void yield_if_due(struct engine *engine)
{
	static THREAD_LOCAL uint64_t yield_at_ns;
	static THREAD_LOCAL bool crowded;
	uint64_t now_ns = clock_now_ns();

	if (empty_polls == POLLS_PER_LOOK) {
		yield_at_ns = now_ns + (crowded ? YIELD_CROWDED_NS : YIELD_ALONE_NS);
	} else if (now_ns >= yield_at_ns) {
		empty_polls = 0;
		crowded = yield_core(engine);
	}
}
