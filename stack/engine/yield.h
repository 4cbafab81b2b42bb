/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A thread that keeps polling in vain calls sched_yield(): rarely while it seems to have the core
 * to itself, and soon once a yield has let another thread run.
 */
#pragma once

#include "stack/base/compiler.h"

#define POLLS_PER_LOOK 32

struct engine;

extern THREAD_LOCAL unsigned int empty_polls;

void yield_core(struct engine *engine);
COLD void yield_if_due(struct engine *engine);

/* Follows each poll. `engine` is the inline one, or NULL. */
static inline void yield_after_poll(struct engine *engine, bool busy)
{
	if (busy)
		empty_polls = 0;
	else if (unlikely(++empty_polls % POLLS_PER_LOOK == 0))
		yield_if_due(engine);
}
