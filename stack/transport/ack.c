/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/ack.h"

#include "stack/transport/scheduler.h"
#include "stack/transport/shown_ack.h"

#define HOLD_MISSES_MAX 10

void responder_schedule(struct qp *qp)
{
	struct responder *responder = &qp->responder;

	if (responder->ack_held) {
		responder->ack_held = false;
		list_remove(&responder->node);
	}
	scheduler_add_responder(qp);
}

static bool worth_holding(struct qp *qp, bool shown)
{
	struct responder *responder = &qp->responder;
	bool replied = responder->fresh_seen != qp->requester.fresh;

	responder->fresh_seen = qp->requester.fresh;
	if (!replied || !qp->transport->ack_hold_ns || list_linked(&responder->node))
		return false;
	/* A kill must not lose a local peer's. */
	if (qp->path.local ? !shown : qp->transport->may_end_unseen)
		return false;
	if (responder->holds_to_skip) {
		responder->holds_to_skip--;
		return false;
	}
	return true;
}

void ack_owe(struct qp *qp, bool message_ended)
{
	struct responder *responder = &qp->responder;
	struct transport *transport = qp->transport;
	bool shown = shown_ack_write(qp);

	if (!responder->syndrome)
		responder->syndrome = SYNDROME_ACK_NO_CREDITS;
	if (!message_ended || !worth_holding(qp, shown)) {
		responder_schedule(qp);
		return;
	}
	if (list_empty(&transport->held_acks))
		transport->held_until_ns = transport->now_ns + transport->ack_hold_ns;
	list_append(&transport->held_acks, &responder->node);
	responder->ack_held = true;
}

void ack_release(struct qp *qp, bool replied)
{
	struct responder *responder = &qp->responder;

	if (replied) {
		responder->hold_misses = 0;
	} else {
		responder->holds_to_skip = (1U << responder->hold_misses) - 1;
		responder->hold_misses = MIN(responder->hold_misses + 1, HOLD_MISSES_MAX);
	}
	responder_schedule(qp);
}

void ack_note_held_sent(struct qp *qp)
{
	struct responder *responder = &qp->responder;

	list_remove(&responder->node);
	responder->ack_held = false;
	responder->hold_misses = 0;
	responder->syndrome = 0;
}

void ack_hurry_responses(struct qp *qp)
{
	qp->responder.hurried = true;
	list_remove(&qp->responder.node);
	responder_schedule(qp);
}

void ack_owe_nak(struct qp *qp, uint8_t syndrome)
{
	qp->responder.syndrome = syndrome;
	qp->responder.gap = syndrome;
	responder_schedule(qp);
}

void ack_refuse(struct qp *qp, uint8_t syndrome, bool report)
{
	ack_owe_nak(qp, syndrome);
	if (report)
		qp_raise_event(qp, syndrome == SYNDROME_NAK_ACCESS ? IBV_EVENT_QP_ACCESS_ERR
								   : IBV_EVENT_QP_REQ_ERR);
	qp_fail(qp);
}
