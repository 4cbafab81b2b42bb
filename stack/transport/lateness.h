/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Across a port, a peer that is short of CPU looks like a dead one: its queue drops requests, or
 * its answers wait for longer than all retries last. So an engine that has fallen behind says so to
 * each of its destinations, with a CNP that has the signature. A requester that hears that from a
 * host stops probing it, waits longer, and spends no retry on it. Since that host may also have
 * lost a process or a queue pair, the excuse runs out unless notices come from those very ones.
 */
#pragma once

#include "stack/transport/qp.h"

/*
 * A peer that is gone must fail, whatever speaks for it: its last notice, its neighbours or an
 * overload. So it may be silent only for this long, and a queue pair is excused this many timeouts.
 */
#define SILENCE_EXCUSED_NS (4 * SECOND)
#define EXCUSES_MAX 240

/* An engine is behind once its work has waited this long. */
#define LATE_NS (32 * MILLISECOND)

/* Sends the notices, unless it has just done so. */
COLD void lateness_announce(struct transport *transport, struct egress *port);
void lateness_count_gap(struct transport *transport, struct egress *port);
/* The queue pair has had a notice. */
COLD void lateness_hear(struct qp *qp);
/* It has timed out. Returns whether that spends no retry. */
bool lateness_excuses_timeout(struct qp *qp);
/* Whether a duplicate has probably been waiting since before the answer that began at that time. */
COLD bool lateness_explains_duplicate(const struct qp *qp, uint64_t answered_ns);

/* Follows each round, or each look that finds no work. */
static ALWAYS_INLINE void lateness_note_round(struct transport *transport, struct egress *port,
					      bool worked)
{
	if (!worked)
		transport->worked_ns = 0;
	else if (port->remote && transport->worked_ns != transport->now_ns)
		lateness_count_gap(transport, port);
}

static inline bool destination_is_late(const struct destination *destination, uint64_t now_ns)
{
	return now_ns < destination->late_until_ns;
}

/* Lone packets are dear to a receiver, so such a destination gets few turns, and whole ones. */
static inline bool destination_is_swamped(const struct destination *destination, uint64_t now_ns)
{
	return unlikely(destination->swamped) && destination_is_late(destination, now_ns);
}
