/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Turns share a link's time, but a lone message would still wait behind all that a bulk transfer
 * has queued in the ring or port. So while an egress carries both, each bulk sender keeps only
 * enough in flight to make the round trip a few times its least, which still fills the path.
 */
#pragma once

#include "stack/transport/qp.h"
#include "stack/transport/requester.h"

#define LONE_MESSAGE_MEMORY_NS MILLISECOND
#define LONE_IGNORED_AFTER_BULK 16
#define BULK_WINDOW_MIN 2
#define BULK_DELAY_FACTOR 2

/* An idle queue pair has sent one packet, and has no more. */
static inline void fairness_note_lone_message(struct qp *qp)
{
	if (unlikely(qp->requester.lone_to_ignore)) {
		qp->requester.lone_to_ignore--;
		return;
	}
	qp->egress->lone_qpn = qp->qpn;
	qp->egress->lone_until_ns = qp->transport->now_ns + LONE_MESSAGE_MEMORY_NS;
}

static inline bool next_message_is_bulk(const struct qp *qp)
{
	return qp->reliable && send_queue_at(&qp->send_queue, qp->requester.next)->length > qp->mtu;
}

/* Whether another queue pair of the egress has lately sent a lone message. */
static inline bool fairness_must_yield(const struct qp *qp)
{
	return qp->transport->now_ns < qp->egress->lone_until_ns && qp->egress->lone_qpn != qp->qpn;
}

/* For a bulk sender that must yield: how many packets it may have in flight. */
static inline int32_t fairness_bulk_window(struct egress *egress)
{
	egress->bulk_yielded = true;
	return BULK_WINDOW_MIN + (int32_t)egress->bulk_extra;
}

/* Each queue pair judges by its own least, since a port leads to near and far peers. */
static inline void fairness_note_round_trip(struct qp *qp, uint32_t sample_ns)
{
	uint32_t *least_ns = &qp->requester.least_round_trip_ns;
	struct egress *egress = qp->egress;

	*least_ns = *least_ns ? MIN(*least_ns, sample_ns) : sample_ns;
	if (!egress->bulk_yielded)
		return;
	egress->bulk_yielded = false;
	if (sample_ns / BULK_DELAY_FACTOR > *least_ns)
		egress->bulk_extra = egress->bulk_extra * 3 / 4;
	else if (egress->bulk_extra < WINDOW_MAX)
		egress->bulk_extra++;
}
