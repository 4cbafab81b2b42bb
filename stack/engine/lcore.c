/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/lcore.h"

#include "stack/base/thread.h"
#include "stack/engine/round.h"
#include "stack/engine/yield.h"

/* How often it makes a system call, to find the links that have ended. */
#define LOOK_NS (100 * MILLISECOND)

void lcore_ring_doorbell(struct engine *engine, struct qp *qp)
{
	if (atomic_exchange(&qp->doorbell_rung, true))
		return;
	qp->next_doorbell = load_relaxed(&engine->lcore.doorbells);
	while (!atomic_compare_exchange_weak(&engine->lcore.doorbells, &qp->next_doorbell, qp))
		;
}

void lcore_take_doorbells(struct engine *engine)
{
	struct qp *qp = load_relaxed(&engine->lcore.doorbells)
				? atomic_exchange(&engine->lcore.doorbells, NULL)
				: NULL;

	while (qp) {
		struct qp *next = qp->next_doorbell;

		/* Pairs with lcore_ring_doorbell(): a post that found it still set is seen below.
		 */
		atomic_exchange(&qp->doorbell_rung, false);
		qp_notice_posts(qp);
		qp = next;
	}
}

/* The clock is read only once the work has run out. */
static void note_load(struct engine *engine, bool busy)
{
	if (busy == (engine->lcore.busy_since_ns != 0))
		return;
	if (!busy) {
		engine_read_clock(engine);
		engine->lcore.busy_ns += engine->transport.now_ns - engine->lcore.busy_since_ns;
	}
	engine->lcore.busy_since_ns = busy ? engine->transport.now_ns : 0;
}

static void run_lcore(void *argument)
{
	struct engine *engine = argument;
	uint64_t next_look_ns = 0;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(engine->cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		log_error(
			"cannot pin a poll loop to CPU %d: %m. Name a CPU of this cpuset in --lcores.",
			engine->cpu);
	for (;;) {
		uint64_t now_ns;
		bool busy;

		engine_let_waiters_in(engine);
		spin_lock(&engine->lock);
		engine_note_holder(engine);
		keep_time(engine);
		lcore_take_doorbells(engine);
		busy = engine_round(engine);
		note_load(engine, busy);
		now_ns = engine->transport.now_ns;
		spin_unlock(&engine->lock);
		yield_after_poll(NULL, busy);
		if (unlikely(now_ns >= next_look_ns)) {
			next_look_ns = now_ns + LOOK_NS;
			receivers_answer(engine);
		}
	}
}

int lcore_start(struct engine *engine)
{
	return thread_start("uroce-lcore", THREAD_SPINS, run_lcore, engine);
}
