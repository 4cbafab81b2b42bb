/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/scheduler.h"

#include "stack/transport/invariants.h"
#include "stack/transport/requester.h"
#include "stack/transport/resources.h"

/* The turns for each egress in one call, so that receiving gets its share of the time. */
#define TURNS_PER_CALL 16

void egress_init(struct egress *egress, struct link_tx *link)
{
	*egress = (struct egress){.link = link, .flush_ns = NEVER};
	list_init(&egress->requesters);
	list_init(&egress->responders);
}

static enum turn serve_requester(struct egress *egress)
{
	struct qp *qp = container_of(egress->requesters.next, struct qp, requester.node);
	enum turn turn;

	list_remove(&qp->requester.node);
	turn = requester_take_turn(qp);
	qp_check_overrun(qp);
	if (turn != TURN_DONE)
		requester_schedule(qp);
	qp_check_invariants(qp);
	return turn;
}

static enum turn serve_responder(struct egress *egress)
{
	struct qp *qp = container_of(egress->responders.next, struct qp, responder.node);
	enum turn turn;

	list_remove(&qp->responder.node);
	turn = responder_take_turn(qp);
	if (turn != TURN_DONE)
		egress_enqueue(qp, &egress->responders, &qp->responder.node);
	qp_check_invariants(qp);
	return turn;
}

/* Requesters and responders alternate, and carry on alternating after a full link. */
static NOINLINE void serve_egress(struct transport *transport, struct egress *egress)
{
	uint64_t sent = load_relaxed(&transport->counters.value[COUNTER_SENT_PACKETS]);

	for (unsigned int turns = 0; turns < TURNS_PER_CALL; turns++) {
		bool requests = requesters_may_send(egress);
		bool responses = !list_empty(&egress->responders);
		enum turn turn;

		if (!requests && !responses)
			break;
		responses = responses && (!requests || egress->responders_first);
		turn = responses ? serve_responder(egress) : serve_requester(egress);
		egress->responders_first = !responses;
		if (turn == TURN_LINK_FULL ||
		    load_relaxed(&transport->counters.value[COUNTER_SENT_PACKETS]) - sent >=
			    TURN_PACKETS)
			break;
	}
}

void transport_transmit(struct transport *transport)
{
	/* A turn may put another egress at the tail, so the next one is looked up afterwards. */
	for (struct list *node = transport->active_egresses.next;
	     node != &transport->active_egresses;) {
		struct egress *egress = container_of(node, struct egress, node);

		if (egress_has_waiters(egress))
			serve_egress(transport, egress);
		if (egress->flush_ns <= transport->now_ns)
			egress->flush_ns =
				egress->link->ops->flush(egress->link, transport->now_ns);
		node = node->next;
		if (egress->flush_ns == NEVER && !egress_has_waiters(egress))
			list_remove(&egress->node);
	}
}
