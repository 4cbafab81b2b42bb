/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/policy.h"

#define LOSSES_MAX 10
/* A short gap scores one. A thread stays busy through two long ones, but not one in every eight. */
#define SCORE_BUSY 16
#define SCORE_MAX 32
#define SCORE_OF_LONG_GAP 8
/* Longer than an interrupt, and shorter than any time slice. */
#define LOST_CORE_NS (500 * MICROSECOND)
#define CROWDED_MAX_NS SECOND

bool bet_is_on(struct bet *bet)
{
	if (!bet->to_skip)
		return true;
	bet->to_skip--;
	return false;
}

void bet_settle(struct bet *bet, bool won)
{
	bet->to_skip = won ? 0 : (1U << bet->losses) - 1;
	bet->losses = won ? 0 : MIN(bet->losses + 1, LOSSES_MAX);
}

/* The gap includes the work on the events before it, so each of those earns its own. */
void pace_note_events(struct pace *pace, uint64_t now_ns, uint32_t events)
{
	if (now_ns - pace->event_ns < pace->events * BUSY_GAP_NS)
		pace->score = MIN(pace->score + 1, SCORE_MAX);
	else
		pace->score = MAX(pace->score - SCORE_OF_LONG_GAP, 0);
	pace->event_ns = now_ns;
	pace->events = events;
}

bool pace_is_busy(const struct pace *pace)
{
	return pace->score >= SCORE_BUSY;
}

uint64_t pace_spin_until(struct pace *pace, uint64_t now_ns)
{
	return pace_is_busy(pace) && now_ns >= pace->crowded_until_ns && bet_is_on(&pace->spin)
		       ? now_ns + SPIN_NS
		       : 0;
}

/* One loss may be chance and costs little. If the next follows soon, the core is really wanted. */
bool pace_note_step(struct pace *pace, uint64_t now_ns, uint64_t step_ns)
{
	if (likely(step_ns < LOST_CORE_NS))
		return false;
	pace->crowded_for_ns = now_ns < pace->crowded_until_ns + LONG_LEASE_NS
				       ? MIN(4 * pace->crowded_for_ns, CROWDED_MAX_NS)
				       : MILLISECOND;
	pace->crowded_until_ns = now_ns + pace->crowded_for_ns;
	return true;
}
