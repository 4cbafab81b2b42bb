/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/scheduler.h"

#include "stack/transport/destination.h"
#include "stack/transport/invariants.h"
#include "stack/transport/lateness.h"
#include "stack/transport/requester.h"
#include "stack/transport/resources.h"

/* One call ends after this many turns on a link, so that receiving gets its share of the time. */
#define TURNS_PER_CALL 32
/* Where one queue pair's way is full and another's may not be, this many more are tried. */
#define REFUSALS_PER_CALL 4
/* A link that has been full this long is tried less and less often, and no longer in a spin. */
#define FULL_SPIN_NS (8 * MILLISECOND)
#define FULL_RETRY_MAX_NS (16 * MILLISECOND)
/* Enough to fill a ring at the smallest MTU. */
#define HURRIED_TURN_PACKETS 4096
#define QUEUED_AT_NS 65536
/* A turn that is lengthened to end a message is at most this part of what went before it. */
#define FINISHING_SHARE 32

static uint64_t packets_sent(const struct transport *transport)
{
	return load_relaxed(&transport->counters.value[COUNTER_SENT_PACKETS]);
}

/* A long turn would keep the thread from the short messages of any link. */
static int32_t bulk_turn_packets(const struct transport *transport)
{
	return transport->now_ns < transport->yielding_until_ns ? YIELDING_TURN_PACKETS
								: TURN_PACKETS;
}

static uint32_t packets_per_flush(const struct transport *transport, const struct link_tx *link)
{
	return transport->now_ns < transport->yielding_until_ns ? YIELDING_TURN_PACKETS
								: MAX(TURN_PACKETS, link->burst);
}

static int32_t lane_room(const struct destination *destination, enum lane lane, uint64_t now_ns)
{
	return list_empty(&destination->waiting[lane])
		       ? 0
		       : destination_room(destination, lane, now_ns);
}

/* The short lane goes first, but never twice running while bulk could send. Returns its room. */
static int32_t choose_lane(struct destination *destination, uint64_t now_ns, enum lane *lane)
{
	int32_t short_room = lane_room(destination, LANE_SHORT, now_ns);
	int32_t bulk_room = lane_room(destination, LANE_BULK, now_ns);

	*lane = bulk_room > 0 && (short_room <= 0 || destination->last_lane == LANE_SHORT)
			? LANE_BULK
			: LANE_SHORT;
	return *lane == LANE_BULK ? bulk_room : short_room;
}

/* A READ counts for the responses that it asks for, so it may overdraw the deficits. */
static enum turn give_turn(struct qp *qp, int32_t budget, int32_t *used)
{
	uint64_t sent = packets_sent(qp->transport);
	uint32_t psn = qp->requester.next_psn;
	enum turn turn = requester_take_turn(qp, budget);

	*used = MAX((int32_t)(packets_sent(qp->transport) - sent),
		    (int32_t)(qp->requester.next_psn - psn));
	qp_check_overrun(qp);
	return turn;
}

/* With equal turns, a crowd's long messages would all end together, and none before that. */
static int32_t turn_packets(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	const struct send_wqe *wqe = send_queue_at(&qp->send_queue, requester->next);
	uint32_t rest = requester->next == requester->fresh
				? 0
				: wqe->first_psn + wqe->packets - requester->next_psn;

	return rest <= qp->destination->since_ending / FINISHING_SHARE
		       ? (int32_t)MAX(rest, TURN_PACKETS)
		       : TURN_PACKETS;
}

/* A turn that the window or a full link cuts short goes on later, from the head of the lane. */
static enum turn serve_requester(struct destination *destination, enum lane lane, int32_t room)
{
	struct qp *qp = container_of(destination->waiting[lane].next, struct qp, requester.node);
	struct requester *requester = &qp->requester;
	uint32_t next = requester->next;
	enum turn turn = TURN_MORE;
	int32_t used = 0;

	list_remove(&requester->node);
	if (requester->deficit <= 0)
		requester->deficit += turn_packets(qp);
	if (lane == LANE_BULK)
		room = MIN(room, bulk_turn_packets(qp->transport));
	if (unlikely(destination_doubts(destination, qp)))
		requester->deficit = 1;
	if (requester->deficit > 0)
		turn = give_turn(qp, MIN(room, requester->deficit), &used);
	requester->deficit -= used;
	destination->deficit -= used;
	destination->last_lane = lane;
	if (lane == LANE_BULK)
		destination->since_ending =
			requester->next == next ? destination->since_ending + used : 0;
	if (turn == TURN_DONE)
		requester->deficit = 0;
	else
		requester_schedule(qp);
	if (requester->deficit > 0 && list_linked(&requester->node)) {
		list_remove(&requester->node);
		list_append(qp->destination->waiting[requester->lane].next, &requester->node);
	}
	qp_check_invariants(qp);
	return turn;
}

static enum turn serve_destination(struct transport *transport, struct egress *egress)
{
	struct destination *destination =
		container_of(egress->ready.next, struct destination, node);
	enum turn turn = TURN_DONE;
	enum lane lane;
	int32_t room = choose_lane(destination, transport->now_ns, &lane);

	if (destination->deficit <= 0)
		destination->deficit += bulk_turn_packets(transport);
	if (room > 0 && destination->deficit > 0) {
		turn = serve_requester(destination, lane,
				       MIN(room, (int32_t)(egress->limit - egress->in_flight)));
		room = choose_lane(destination, transport->now_ns, &lane);
	}
	/* With no room it has packets in flight, whose ACK or timer will wake it. */
	if (room <= 0) {
		list_remove(&destination->node);
		destination->deficit = MIN(destination->deficit, 0);
		destination->last_lane = LANE_BULK;
	} else if (destination->deficit <= 0) {
		list_remove(&destination->node);
		list_append(&egress->ready, &destination->node);
	}
	return turn;
}

static void queue_responder(struct egress *egress, struct qp *qp)
{
	qp->responder.queued_at = (uint32_t)(qp->transport->now_ns / QUEUED_AT_NS);
	list_append(&egress->responders, &qp->responder.node);
}

static enum turn serve_responder(struct transport *transport, struct egress *egress)
{
	struct qp *qp = container_of(egress->responders.next, struct qp, responder.node);
	uint32_t waited = (uint32_t)(transport->now_ns / QUEUED_AT_NS) - qp->responder.queued_at;
	enum turn turn;

	if (unlikely(waited > LATE_NS / QUEUED_AT_NS))
		lateness_announce(transport, egress);
	list_remove(&qp->responder.node);
	turn = responder_take_turn(qp, bulk_turn_packets(transport));
	if (turn != TURN_DONE && !list_linked(&qp->responder.node))
		queue_responder(egress, qp);
	qp_check_invariants(qp);
	return turn;
}

/* False if the link is full. */
static bool send_acks(struct egress *egress)
{
	while (!list_empty(&egress->acks)) {
		struct qp *qp = container_of(egress->acks.next, struct qp, responder.node);
		bool owes_more;

		if (unlikely(qp->responder.hurried)) {
			qp->responder.hurried = false;
			responder_take_turn(qp, HURRIED_TURN_PACKETS);
		}
		owes_more = responder_owes_responses(qp);
		if (!owes_more && responder_take_turn(qp, 1) == TURN_LINK_FULL)
			return false;
		list_remove(&qp->responder.node);
		if (owes_more)
			queue_responder(egress, qp);
	}
	return true;
}

/* False if the link is full. Responders and requesters carry on alternating after that. */
static bool give_turns(struct transport *transport, struct egress *egress)
{
	unsigned int refusals = 0;
	uint64_t enough;

	if (!send_acks(egress))
		return false;
	enough = packets_sent(transport) + packets_per_flush(transport, egress->link);
	for (unsigned int turns = 0; turns < TURNS_PER_CALL && packets_sent(transport) < enough;
	     turns++) {
		bool requests = egress_may_send_requests(egress);
		bool responses = !list_empty(&egress->responders);

		if (!requests && !responses)
			break;
		responses = responses && (!requests || egress->responders_first);
		egress->responders_first = !responses;
		if ((responses ? serve_responder(transport, egress)
			       : serve_destination(transport, egress)) == TURN_LINK_FULL &&
		    (!egress->has_room || refusals++ == REFUSALS_PER_CALL))
			return false;
	}
	/* A reply has released the ACK that was held for it. */
	return send_acks(egress);
}

static NOINLINE void serve_egress(struct transport *transport, struct egress *egress)
{
	uint64_t sent = packets_sent(transport);
	uint64_t full_ns;

	if (likely(give_turns(transport, egress)) || packets_sent(transport) != sent) {
		egress->full_since_ns = egress->retry_ns = 0;
		return;
	}
	if (!egress->full_since_ns)
		egress->full_since_ns = transport->now_ns;
	full_ns = transport->now_ns - egress->full_since_ns;
	if (full_ns >= FULL_SPIN_NS)
		egress->retry_ns = transport->now_ns + MIN(full_ns / 8, FULL_RETRY_MAX_NS);
}

void transport_transmit(struct transport *transport)
{
	bool in_round = transport->defers_completions;

	/* A UC or UD send completes in its turn, but has left only after the flush. */
	transport->defers_completions = true;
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
	if (!in_round)
		transport_publish(transport);
}
