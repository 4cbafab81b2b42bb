/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/round_trip.h"

#include <stdlib.h>

#include "stack/transport/destination.h"

static void note_exact_sample(struct qp *qp, uint32_t sample_ns)
{
	uint32_t *least_ns = &qp->requester.least_round_trip_ns;

	*least_ns = *least_ns ? MIN(*least_ns, sample_ns) : sample_ns;
	if (qp->requester.lane == LANE_BULK &&
	    egress_bulk_yields(qp->egress, qp->transport->now_ns))
		destination_adjust_bulk_limit(qp, sample_ns);
}

/* Smoothed as TCP does (RFC 6298). */
void round_trip_measure(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	int64_t sample = (int64_t)MIN(qp->transport->now_ns - requester->timed_at_ns, SECOND);
	int64_t error = sample - requester->round_trip_ns;
	bool probed = requester->timing == ROUND_TRIP_AWAITS_PROBED_ACK;

	requester->timing = ROUND_TRIP_AWAITS_SEND;
	if (!probed)
		qp->destination->fresh_until_ns =
			MAX(qp->destination->fresh_until_ns, requester->timed_at_ns);
	if (!sample)
		return;
	if (qp->transport->now_is_exact && !probed)
		note_exact_sample(qp, sample);
	if (!requester->round_trip_ns) {
		requester->round_trip_ns = sample;
		requester->round_trip_variation_ns = sample / 2;
		return;
	}
	requester->round_trip_ns += error / 8;
	requester->round_trip_variation_ns +=
		(labs(error) - requester->round_trip_variation_ns) / 4;
}
