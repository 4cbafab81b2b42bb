/* SPDX-License-Identifier: BSD-3-Clause */
/* The poll loop of a pinned lcore. Other threads only ring doorbells, and never run its engine. */
#pragma once

#include "stack/engine/steering.h"

struct engine;
struct qp;

struct lcore {
	CACHE_ALIGNED struct qp *_Atomic doorbells; /* a stack of queue pairs with new posts */
	atomic_uint asked;			    /* see lcore_ask_for_quiescence() */
	CACHE_ALIGNED atomic_uint answered;
	struct watch links; /* the control thread hears their doorbells, and their ends */
	CACHE_ALIGNED uint64_t busy_ns; /* the sum of the busy spells that have ended */
	uint64_t busy_since_ns;		/* the start of this one, or 0 while idle */
	uint64_t crowded_until_ns;	/* it has lately lost its core, and so yields when idle */
	struct steering steering;
};

int lcore_start(struct engine *engine);
/* From any thread: tells the loop that the queue pair has new posts. */
void lcore_ring_doorbell(struct engine *engine, struct qp *qp);
/* With the engine held: acts on the posts of every queue pair whose doorbell was rung. */
void lcore_take_doorbells(struct engine *engine);
/* From a thread that holds no engine: returns once no engine's doorbells name the queue pair. */
void lcore_forget_doorbell(const struct qp *qp);

/*
 * From any thread. Once the second has returned, the engine's holders use nothing that was taken
 * away before the first. The loop answers between two rounds, and does not stop.
 */
unsigned int lcore_ask_for_quiescence(struct engine *engine);
void lcore_await_quiescence(struct engine *engine, unsigned int question);
