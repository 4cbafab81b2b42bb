/* SPDX-License-Identifier: BSD-3-Clause */
/* Measuring a requester's round trip, one packet at a time. */
#pragma once

#include "stack/transport/qp.h"

void round_trip_measure(struct qp *qp);

/* Follows a turn that sent packets. By Karn's rule, one that was sent twice is not timed. */
static inline void round_trip_on_sent(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	if (qp->transport->now_is_exact && requester->timing == ROUND_TRIP_AWAITS_SEND &&
	    requester->state != REQUESTER_AWAITS_RESEND_ACK &&
	    requester->next_psn == requester->high_psn &&
	    requester->next_psn - 1 != requester->timed_psn) {
		requester->timing = ROUND_TRIP_AWAITS_ACK;
		requester->timed_psn = requester->next_psn - 1;
		requester->timed_at_ns = qp->transport->now_ns;
	}
}

/* The peer has answered every PSN before `end`. */
static inline void round_trip_on_answer(struct qp *qp, uint32_t end)
{
	if (qp->requester.timing != ROUND_TRIP_AWAITS_SEND &&
	    psn_before(qp->requester.timed_psn, end))
		round_trip_measure(qp);
}

/* Nothing that has been sent so far will be timed. */
static inline void round_trip_abandon(struct qp *qp)
{
	qp->requester.timing = ROUND_TRIP_AWAITS_SEND;
	qp->requester.timed_psn = qp->requester.high_psn - 1;
}

/* A wait for an answer that is longer than this is unusual. */
static inline uint64_t round_trip_bound_ns(const struct qp *qp)
{
	return 2 * (uint64_t)qp->requester.round_trip_ns +
	       4 * (uint64_t)qp->requester.round_trip_variation_ns;
}
