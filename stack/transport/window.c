/* SPDX-License-Identifier: BSD-3-Clause */
/* The congestion window of a requester, which follows losses. */
#include "stack/transport/congestion.h"

/* A responder sends a NAK only when a later packet shows it the gap, so go-back-N needs many. */
#define WINDOW_MIN_GOING_BACK 16
#define WINDOW_MIN_SELECTIVE 2
/* Each round trip, the window grows by 1 + window / GROWTH_STEP packets, and by GROWTH_MAX at most.
 */
#define GROWTH_STEP 16
#define GROWTH_MAX 4

/*
 * Each selective repair shrinks the window by one packet, which suits random loss. It also adds to
 * `loss_pressure`, which each acknowledged packet lowers by one. Sixteen losses in a row, or more
 * than one in eight for long, reach PRESSURE_MAX: that is congestion, and halves the window.
 */
#define PRESSURE_PER_LOSS 8
#define PRESSURE_MAX (16 * PRESSURE_PER_LOSS)
/*
 * When the round trip is twice its least, packets are only queueing, and the peer must copy all of
 * them into its reorder queue at each loss. A loss then cuts the window by a quarter, down to this.
 */
#define WINDOW_TRIMMED 64

void congestion_start(struct qp *qp)
{
	qp->requester.window = WINDOW_MAX;
}

void window_grow(struct qp *qp, uint32_t packets)
{
	struct requester *requester = &qp->requester;
	uint32_t growth = MIN(1 + requester->window / GROWTH_STEP, GROWTH_MAX);
	uint32_t credit = requester->window_credit + packets * growth;

	requester->loss_pressure -= MIN(packets, requester->loss_pressure);
	requester->window_credit = credit % requester->window;
	requester->window += MIN(credit / requester->window, growth);
	requester->window = MIN(requester->window, WINDOW_MAX);
}

void congestion_on_loss(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint32_t outstanding = requester->high_psn - requester->unacked_psn;

	requester->window = MAX(MIN(requester->window, outstanding) / 2,
				qp->selective ? WINDOW_MIN_SELECTIVE : WINDOW_MIN_GOING_BACK);
	requester->loss_pressure = 0;
}

bool congestion_on_repair(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	if (requester->window > WINDOW_TRIMMED && requester->least_round_trip_ns &&
	    requester->round_trip_ns / 2 > requester->least_round_trip_ns)
		requester->window = MAX(requester->window * 3 / 4, WINDOW_TRIMMED);
	else
		requester->window = MAX(requester->window - 1, WINDOW_MIN_SELECTIVE);
	requester->loss_pressure += PRESSURE_PER_LOSS;
	if (requester->loss_pressure < PRESSURE_MAX)
		return false;
	congestion_on_loss(qp);
	return true;
}
