/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Who sends next on a link. ACKs go first. Then READ responses alternate with requests, for which
 * destinations take turns by deficit round robin, and so do the queue pairs of each destination.
 */
#pragma once

#include "stack/transport/destination.h"

/* How a queue pair's turn on a link ended. */
enum turn {
	TURN_DONE, /* it has nothing that it may send */
	TURN_MORE,
	TURN_LINK_FULL,
};

/* The packets in one turn; and in one of bulk, while that yields to short messages. */
#define TURN_PACKETS 32
#define YIELDING_TURN_PACKETS 4

/* Has the scheduler look at a destination, if any of its queue pairs wait. */
static inline void destination_wake(struct transport *transport, struct destination *destination)
{
	if (list_empty(&destination->waiting[LANE_SHORT]) &&
	    list_empty(&destination->waiting[LANE_BULK]))
		return;
	if (!list_linked(&destination->node))
		list_append(&destination->egress->ready, &destination->node);
	egress_activate(transport, destination->egress);
}

/* Queues the requester for a turn in its lane, unless it is queued. */
static inline void scheduler_add_requester(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	if (!list_linked(&requester->node))
		list_append(&qp->destination->waiting[requester->lane], &requester->node);
	destination_wake(qp->transport, qp->destination);
}

static inline void scheduler_add_responder(struct qp *qp)
{
	if (!list_linked(&qp->responder.node))
		list_append(&qp->egress->acks, &qp->responder.node);
	egress_activate(qp->transport, qp->egress);
}

/* Sets how many packets the queue pair counts for in its destination's window. */
static ALWAYS_INLINE void scheduler_charge(struct qp *qp, uint32_t packets)
{
	struct destination *destination = qp->destination;
	struct requester *requester = &qp->requester;
	uint32_t before = destination_in_flight(destination);
	uint32_t change = packets - requester->charged;

	destination->in_flight[requester->lane] += change;
	destination->egress->busy_destinations += !before - !(before + change);
	destination->egress->in_flight += change;
	requester->charged = packets;
	if ((int32_t)change < 0)
		destination_wake(qp->transport, destination);
}
