/* SPDX-License-Identifier: BSD-3-Clause */
/* The poll loop of a pinned lcore. Other threads only ring doorbells, and never run its engine. */
#pragma once

#include "stack/base/compiler.h"

struct engine;
struct qp;

struct lcore {
	CACHE_ALIGNED struct qp *_Atomic doorbells; /* a stack of queue pairs with new posts */
	CACHE_ALIGNED uint64_t busy_ns;		    /* the sum of the busy spells that have ended */
	uint64_t busy_since_ns;			    /* the start of this one, or 0 while idle */
};

int lcore_start(struct engine *engine);
/* From any thread: tells the loop that the queue pair has new posts. */
void lcore_ring_doorbell(struct engine *engine, struct qp *qp);
/* With the engine held: acts on the posts of every queue pair whose doorbell was rung. */
void lcore_take_doorbells(struct engine *engine);
