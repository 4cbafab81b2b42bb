/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/ack.h"

#include "stack/transport/scheduler.h"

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

static bool is_free(const struct ack_slot *slot)
{
	return slot && slot->word && !slot->user;
}

static bool worth_holding(struct qp *qp)
{
	struct responder *responder = &qp->responder;
	bool replied = responder->fresh_seen != qp->requester.fresh;

	responder->fresh_seen = qp->requester.fresh;
	if (!replied || !qp->transport->ack_hold_ns || list_linked(&responder->node))
		return false;
	/* The word holds one ACK, and a local peer's is held only if it can be shown there. */
	if (qp->path.local ? !is_free(qp->transport->held_ack) : qp->transport->may_end_unseen)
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

	if (!responder->syndrome)
		responder->syndrome = SYNDROME_ACK_NO_CREDITS;
	if (!message_ended || !worth_holding(qp)) {
		responder_schedule(qp);
		return;
	}
	if (list_empty(&transport->held_acks))
		transport->held_until_ns = transport->now_ns + transport->ack_hold_ns;
	list_append(&transport->held_acks, &responder->node);
	responder->ack_held = true;
	if (qp->path.local) {
		responder->shown_in = transport->held_ack;
		responder->shown_in->user = &responder->shown_in;
		/* Pairs with the acquire in the link's held_ack(). */
		store_release(
			responder->shown_in->word,
			held_ack_word(qp->attributes.dest_qp_num, responder->expected_psn - 1));
	}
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
	ack_slot_free(responder->shown_in);
}

void ack_stop_showing(struct qp *qp)
{
	struct egress *egress = qp->egress;

	egress->flush_ns = egress->link->ops->flush(egress->link, qp->transport->now_ns);
	ack_slot_free(qp->responder.shown_in);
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
