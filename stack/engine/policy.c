/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/policy.h"

#define LOSSES_MAX 10
/* A short gap scores one. A thread stays busy through two long ones, but not one in every eight. */
#define SCORE_BUSY 16
#define SCORE_MAX 32
#define SCORE_OF_LONG_GAP 8
/* A thread that still wants the core takes it again within this many of its time slices. */
#define SLICES_REMEMBERED 4
#define BYTES_PER_EVENT 32768
#define WORK_EVENTS_MAX 64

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

static void note_slice(struct pace *pace, uint64_t now_ns, uint64_t slice_ns)
{
	pace->crowded_until_ns = MAX(pace->crowded_until_ns,
				     now_ns + MIN(SLICES_REMEMBERED * slice_ns, LONG_LEASE_NS));
}

/*
 * The gap includes the work on the events before it, so each of those earns its own. A thread that
 * has stopped spinning learns from its long gaps that the core is still wanted.
 */
void pace_note_events(struct pace *pace, uint64_t now_ns, uint32_t events)
{
	uint64_t gap_ns = now_ns - pace->event_ns;

	if (gap_ns < pace->events * BUSY_GAP_NS) {
		pace->score = MIN(pace->score + 1, SCORE_MAX);
	} else {
		pace->score = MAX(pace->score - SCORE_OF_LONG_GAP, 0);
		if (pace->event_ns < pace->crowded_until_ns && gap_ns >= LOST_CORE_NS &&
		    now_ns < pace->lost_core_ns + CROWDED_MAX_NS)
			note_slice(pace, now_ns, gap_ns);
	}
	pace->event_ns = now_ns;
	pace->events = events;
}

void pace_note_work(struct pace *pace, size_t bytes)
{
	pace->events =
		(uint32_t)MIN(pace->events + howmany(bytes, BYTES_PER_EVENT), WORK_EVENTS_MAX);
}

void pace_take_over(struct pace *pace, uint64_t now_ns)
{
	pace->score = SCORE_MAX;
	pace->event_ns = now_ns;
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

uint64_t pace_yield_at(const struct pace *pace, uint64_t now_ns)
{
	return pace->shares_core ? now_ns : now_ns + YIELD_IN_WAIT_NS;
}

bool pace_note_yield(struct pace *pace, uint64_t now_ns, uint64_t away_ns)
{
	pace->shares_core = away_ns >= CROWDED_YIELD_NS;
	if (likely(away_ns < LOST_CORE_NS))
		return true;
	pace->lost_core_ns = now_ns;
	note_slice(pace, now_ns, away_ns);
	return false;
}
