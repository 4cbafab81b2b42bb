/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Inline progress: the application's own threads run the engine as they post and poll, with no
 * hand-off and no system call. When they stop, the background thread takes over.
 */
#pragma once

#include "stack/engine/policy.h"

struct engine;
struct qp;

struct inline_progress {
	_Atomic uint32_t activity; /* counts the application's polls, and the frames they handled */
	_Atomic uint32_t rested_at; /* `activity` when the application last said it would sleep */
	uint32_t posts_in_a_row;    /* with no round between them */
};

/* These three take the engine themselves. Polling returns whether any frame came or left. */
bool engine_poll(struct engine *engine);
/* Says that the calling thread may be about to sleep, by a route that we do not see. */
void engine_rest(struct engine *engine);
/* Says that the queue pair has new posts. It serves for a pinned engine too. */
void engine_ring_doorbell(struct qp *qp);

/* Threads may race here and lose a count, which only makes the application look less busy. */
static inline void note_activity(struct inline_progress *progress, unsigned int amount)
{
	store_relaxed(&progress->activity, load_relaxed(&progress->activity) + amount);
}

static inline void note_rest(struct inline_progress *progress)
{
	store_relaxed(&progress->rested_at, load_relaxed(&progress->activity));
}

/* Whether the application has said that it would sleep, and has hardly polled since. */
static inline bool application_rests(const struct inline_progress *progress)
{
	return load_relaxed(&progress->activity) - load_relaxed(&progress->rested_at) <
	       RESTING_POLLS;
}
