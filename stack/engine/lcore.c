/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/lcore.h"

#include "stack/base/thread.h"
#include "stack/engine/engines.h"
#include "stack/engine/flush.h"
#include "stack/engine/round.h"
#include "stack/engine/yield.h"
#include "stack/transport/single_copy.h"

/* A loop that has not answered by then may be off its core, with the engine free. */
#define QUIESCENCE_SPINS 256

static void push_doorbell(struct engine *engine, struct qp *qp)
{
	qp->next_doorbell = load_relaxed(&engine->lcore.doorbells);
	while (!atomic_compare_exchange_weak(&engine->lcore.doorbells, &qp->next_doorbell, qp))
		;
}

void lcore_ring_doorbell(struct engine *engine, struct qp *qp)
{
	if (!atomic_exchange(&qp->doorbell_rung, true))
		push_doorbell(engine, qp);
}

void lcore_take_doorbells(struct engine *engine)
{
	struct qp *qp = load_relaxed(&engine->lcore.doorbells)
				? atomic_exchange(&engine->lcore.doorbells, NULL)
				: NULL;

	while (qp) {
		struct qp *next = qp->next_doorbell;

		if (unlikely(engine_of(qp) != engine)) {
			push_doorbell(engine_of(qp), qp);
		} else {
			/* Pairs with lcore_ring_doorbell(): a post that found it still set is seen
			 * below. */
			atomic_exchange(&qp->doorbell_rung, false);
			qp_notice_posts(qp);
		}
		qp = next;
	}
}

void lcore_forget_doorbell(const struct qp *qp)
{
	for (unsigned int i = 0; qp->doorbell_rung; i++) {
		struct engine *engine = engines_at(i % engines_count());

		engine_enter(engine);
		engine_leave(engine);
	}
}

unsigned int lcore_ask_for_quiescence(struct engine *engine)
{
	return ++engine->lcore.asked;
}

/* With the engine held, and before it has looked anything up. */
static void answer_quiescence(struct engine *engine)
{
	/* Pairs with lcore_ask_for_quiescence(), and the release with the wait below. */
	unsigned int asked = load_acquire(&engine->lcore.asked);

	if (likely(asked == load_relaxed(&engine->lcore.answered)))
		return;
	engine_send_waiting_posts(engine);
	single_copy_recall_all(&engine->transport);
	store_release(&engine->lcore.answered, asked);
}

void lcore_await_quiescence(struct engine *engine, unsigned int question)
{
	for (unsigned int spins = 0; (int)(load_acquire(&engine->lcore.answered) - question) < 0;
	     spins++) {
		if (spins >= QUIESCENCE_SPINS && engine_trylock(engine)) {
			answer_quiescence(engine);
			engine_unlock(engine);
			return;
		}
		wait_a_moment(spins);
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

/* A round of bulk takes a good part of DCQCN's period, so the clock is read after each. */
static void follow_clock(struct engine *engine, bool was_busy)
{
	uint64_t before_ns = engine->transport.now_ns;

	if (was_busy) {
		engine_read_clock(engine);
		return;
	}
	keep_time(engine);
	if (unlikely(engine->transport.now_ns - before_ns >= PREEMPTED_NS))
		engine->lcore.crowded_until_ns = engine->transport.now_ns + CROWDED_MEMORY_NS;
}

static void pin(const struct engine *engine)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(engine->cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		log_error(
			"cannot pin a poll loop to CPU %d: %m. Name a CPU of this cpuset in --lcores.",
			engine->cpu);
}

static void run_lcore(void *argument)
{
	struct engine *engine = argument;
	struct lcore *lcore = &engine->lcore;

	pin(engine);
	for (bool busy = false;;) {
		bool crowded;

		engine_let_waiters_in(engine);
		spin_lock(&engine->lock);
		engine_note_holder(engine);
		answer_quiescence(engine);
		follow_clock(engine, busy);
		lcore_take_doorbells(engine);
		lcore->steering.in_own_round = true;
		busy = engine_round(engine);
		lcore->steering.in_own_round = false;
		note_load(engine, busy);
		crowded = engine->transport.now_ns < lcore->crowded_until_ns;
		spin_unlock(&engine->lock);
		if (unlikely(lcore->steering.wanted_qpn))
			steering_fetch(engine);
		if (unlikely(crowded))
			yield_after_poll(NULL, busy);
	}
}

static void answer_doorbells(struct watch *watch)
{
	receivers_answer(container_of(watch, struct engine, lcore.links));
}

int lcore_start(struct engine *engine)
{
	engine->lcore.links = (struct watch){engine->receivers.doorbells_fd, answer_doorbells};
	return reactor_watch(&engine->lcore.links)
		       ?: thread_start("uroce-lcore", THREAD_SPINS, run_lcore, engine);
}
