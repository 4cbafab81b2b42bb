/* SPDX-License-Identifier: BSD-3-Clause */
/* The responder checks each request in the specification's order (IBTA 9.7.4) and executes it. */
#pragma once

#include "stack/transport/qp.h"

void responder_receive(struct qp *qp, const struct packet *packet);
void responder_receive_datagram(struct qp *qp, const struct packet *packet,
				const struct envelope_view *envelope);
/*
 * Whether the message in progress has a receive that completes with an error if the message fails.
 * UC and UD keep one of their own for the next message (class D), but not an SRQ's (class E), which
 * the other queue pairs could not reach.
 */
COLD bool responder_gives_up_receive(const struct qp *qp);
/* Completes the receive in use with an error. */
COLD void responder_abandon_receive(struct qp *qp, enum ibv_wc_status status);
/* Whose memory an XRC SRQ number reaches; `pd` is NULL if there is no such SRQ. */
struct accessor responder_accessor(const struct qp *qp, uint32_t srq_number);

/* From `srq`, unless that is NULL. A receive that an abandoned message took is used again. */
static ALWAYS_INLINE bool responder_take_receive(struct qp *qp, struct srq *srq)
{
	struct responder *responder = &qp->responder;

	if (likely(!responder->has_receive))
		responder->has_receive =
			srq ? srq_take(srq, responder->receive)
			    : receive_queue_take(&qp->receive_queue, responder->receive);
	return responder->has_receive;
}
