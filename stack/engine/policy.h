/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The waiting policy. Every time by which a thread spins, sleeps or holds an ACK is here.
 *
 *  1. A message wakes at most one thread: the one that waits for it. That thread runs the engine
 *     and sleeps on the links itself, while the background thread is kept deaf. An ACK that nobody
 *     waits for wakes nobody.
 *  2. A thread is busy while its events come less than BUSY_GAP_NS apart, so that wake-ups are a
 *     fair part of its time. Only a busy thread spins, holds an ACK for its reply, or keeps the
 *     engine from one wait to the next.
 *  3. Each of those is a bet, and after each loss in a row twice as many chances are passed up.
 *     A thread that spins keeps offering its core, which its peer may need. If another thread takes
 *     that for a time slice, it does not spin at all until such slices have stopped.
 *  4. A program gives no notice when it stops running the engine, so it has it only on a lease. The
 *     background thread takes the engine back when that ends: see custody.h. On the default
 *     link a sender also rings for frames that lie unread, which is that link's own affair.
 *
 * Nothing here reads a clock.
 */
#pragma once

#include "stack/base/clock.h"
#include "stack/base/compiler.h"

/* Ten wake-ups of a thread on another core. */
#define BUSY_GAP_NS (250 * MICROSECOND)
/* It outlasts the wake-up of a peer that sleeps, or each end would keep the other sleeping. */
#define SPIN_NS (100 * MICROSECOND)
#define YIELD_IN_WAIT_NS (10 * MICROSECOND)
/* Looking at the program's other descriptors takes a system call, and a message may come in it. */
#define LOOK_IN_WAIT_NS (2 * MICROSECOND)
/* Once a wait has worked this long for no event, the background thread takes the traffic. */
#define AWAKE_MAX_NS MILLISECOND
/* The shortest sleep with a timeout, since a shorter one costs more than it gives away. */
#define NAP_NS (50 * MICROSECOND)
/* A port that cannot wake anybody is polled ever more rarely while idle, down to this. */
#define SILENT_PORT_NS (2 * MILLISECOND)

/* While the program's own code runs; and the most that a deadline is late if it has results. */
#define SHORT_LEASE_NS (4 * MILLISECOND)
/* While a thread is inside a wait; and the most that any other deadline is late. */
#define LONG_LEASE_NS (32 * MILLISECOND)

/* A program that does less than one thing in this long is not polling. */
#define POLLING_GAP_NS (10 * MICROSECOND)
/* A program that waits for events polls a few times after arming, before it sleeps. */
#define RESTING_POLLS 64

/* How long an ACK waits for the reply of a thread that polls, and of one that gets an event. */
#define ACK_HOLD_POLLED_NS (10 * MICROSECOND)
#define ACK_HOLD_EVENT_NS (100 * MICROSECOND)

/* A thread that polls cannot sleep, so it yields: after this long in vain, or soon if crowded. */
#define YIELD_ALONE_NS (300 * MICROSECOND)
#define YIELD_CROWDED_NS (2 * MICROSECOND)
/* A yield that takes this long gave the core to another thread. */
#define CROWDED_YIELD_NS (3 * MICROSECOND)
/* Longer than an interrupt, and shorter than any time slice. */
#define LOST_CORE_NS (500 * MICROSECOND)
/* Long gaps may also be the program's own, so a thread that has stopped spinning tries again. */
#define CROWDED_MAX_NS (250 * MILLISECOND)

/* A pinned loop yields only for so long after a gap between two idle looks at the clock. */
#define PREEMPTED_NS (50 * MICROSECOND)
#define CROWDED_MEMORY_NS (100 * MILLISECOND)

/* Zeroed at first, like the next. */
struct bet {
	uint16_t to_skip;
	uint8_t losses;
};

/* One thread's history. */
struct pace {
	uint64_t event_ns; /* when it last got events, */
	uint32_t events;   /* and how many */
	uint8_t score;
	bool shares_core; /* its last yield let another thread run */
	struct bet spin;
	uint64_t lost_core_ns;
	uint64_t crowded_until_ns;
};

/* Whether to take this chance. */
bool bet_is_on(struct bet *bet);
void bet_settle(struct bet *bet, bool won);

void pace_note_events(struct pace *pace, uint64_t now_ns, uint32_t events);
/* Bulk that the last events let it move counts as further events. */
void pace_note_work(struct pace *pace, size_t bytes);
/* It goes on with the work of a busy thread, so the time until now was no gap. */
void pace_take_over(struct pace *pace, uint64_t now_ns);
bool pace_is_busy(const struct pace *pace);
/* For a thread that has found nothing to do: until when it spins, or 0. It then settles `spin`. */
uint64_t pace_spin_until(struct pace *pace, uint64_t now_ns);
/* When a thread that spins from now on should offer its core to others. */
uint64_t pace_yield_at(const struct pace *pace, uint64_t now_ns);
/* Returns whether it may go on spinning. */
bool pace_note_yield(struct pace *pace, uint64_t now_ns, uint64_t away_ns);

/* When the background thread next checks on a program that it has found polling again. */
static inline uint64_t next_check_ns(uint64_t last_ns)
{
	return MIN(MAX(4 * last_ns, 2 * NAP_NS), SHORT_LEASE_NS);
}
