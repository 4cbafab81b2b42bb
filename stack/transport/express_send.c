/* SPDX-License-Identifier: BSD-3-Clause */
/* With the opcode and the kind of frame as constants, building a packet is a few stores. */
#include "stack/transport/ack.h"
#include "stack/transport/burst.h"
#include "stack/transport/congestion.h"
#include "stack/transport/destination.h"
#include "stack/transport/emit.h"
#include "stack/transport/express.h"
#include "stack/transport/invariants.h"
#include "stack/transport/requester.h"
#include "stack/transport/zero_copy.h"

static ALWAYS_INLINE bool find_payload(const struct qp *qp, struct send_wqe *wqe, uint8_t **payload)
{
	const struct ibv_sge *sge = (const struct ibv_sge *)wqe->data;

	*payload = wqe->data;
	return wqe->flags & IBV_SEND_INLINE ||
	       (wqe->sge_count == 1 && key_locate(qp->created.pd, sge->lkey, sge->addr, wqe->length,
						  ACCESS_LOCAL_READ, payload));
}

static ALWAYS_INLINE struct packet whole_packet(const struct qp *qp, const struct send_wqe *wqe,
						uint8_t opcode, uint32_t psn)
{
	return (struct packet){
		.opcode = opcode,
		.payload_length = wqe->length,
		.qpn = qp->attributes.dest_qp_num,
		.psn = psn,
		.solicited = opcode == OP_SEND_ONLY && wqe->flags & IBV_SEND_SOLICITED,
		.ack_request = true,
		.address = wqe->remote_address,
		.rkey = wqe->rkey,
		.dma_length = wqe->length,
	};
}

static ALWAYS_INLINE bool send_whole(struct qp *qp, struct send_wqe *wqe, uint8_t opcode, bool bare)
{
	const struct packet packet = whole_packet(qp, wqe, opcode, qp->requester.next_psn);
	struct emission emission;
	uint8_t *source;
	uint8_t *payload;

	if (unlikely(!find_payload(qp, wqe, &source)))
		return false;
	payload = emit_begin_connected(&emission, qp, &packet, bare);
	if (unlikely(!payload))
		return false;
	if (unlikely(!guarded_transfer(TRANSFER_READ, source, payload, packet.payload_length))) {
		emit_cancel(qp);
		return false;
	}
	emit_end(&emission, qp);
	wqe->first_psn = qp->requester.next_psn++;
	wqe->packets = 1;
	return true;
}

static ALWAYS_INLINE bool send_request(struct qp *qp, bool bare)
{
	struct requester *requester = &qp->requester;
	struct send_wqe *wqe = send_queue_at(&qp->send_queue, requester->next);

	if (wqe->length > qp->mtu || wqe->flags & IBV_SEND_FENCE ||
	    (!bare && zero_copy_is_offered(qp, wqe->length)) ||
	    !(wqe->opcode == IBV_WR_RDMA_WRITE
		      ? send_whole(qp, wqe, OP_WRITE_ONLY, bare)
		      : wqe->opcode == IBV_WR_SEND && send_whole(qp, wqe, OP_SEND_ONLY, bare)))
		return false;
	requester->fresh = ++requester->next;
	requester->high_psn = requester->next_psn;
	return true;
}

static ALWAYS_INLINE bool sends_new_requests(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;

	return qp->service == SERVICE_RC && qp->attributes.qp_state == IBV_QPS_RTS &&
	       requester->state != REQUESTER_AWAITS_RNR_TIMER &&
	       requester->next == requester->fresh;
}

/* Pairs with the release in send_queue_commit(). */
static ALWAYS_INLINE int32_t waiting_requests(const struct qp *qp)
{
	return (int32_t)(load_acquire(&qp->send_queue.posted) - qp->requester.next);
}

int32_t express_send(struct qp *qp, int32_t budget)
{
	int32_t most = MIN(MIN(requester_room(qp), budget), waiting_requests(qp));
	int32_t sent = 0;

	if (!sends_new_requests(qp))
		return 0;
	while (sent < most && send_request(qp, true))
		sent++;
	return sent;
}

/* The bytes from `offset` on that lie together in one region; or 0. */
static uint32_t find_span(const struct qp *qp, struct send_wqe *wqe, uint32_t offset, uint8_t **span)
{
	const struct ibv_sge *sge = (const struct ibv_sge *)wqe->data;

	if (wqe->flags & IBV_SEND_INLINE) {
		*span = wqe->data + offset;
		return wqe->length - offset;
	}
	for (; offset >= sge->length; sge++)
		offset -= sge->length;
	return key_locate(qp->created.pd, sge->lkey, sge->addr + offset, sge->length - offset,
			  ACCESS_LOCAL_READ, span)
		       ? sge->length - offset
		       : 0;
}

/* Plans the packets of a message from `psn` on, up to `end`. Returns where it stopped. */
static NOINLINE struct planned_packet *plan_message(const struct qp *qp, struct send_wqe *wqe,
						    uint32_t psn, struct planned_packet *planned,
						    const struct planned_packet *end)
{
	const bool eager = congestion_wants_every_ack(qp);
	const uint32_t mtu = qp->mtu;
	uint32_t index = psn - wqe->first_psn;
	struct packet middle = data_packet(qp, wqe, 1, false);
	uint8_t *span = NULL;
	uint32_t left = find_span(qp, wqe, index * mtu, &span);

	middle.payload_length = mtu;
	middle.solicited = false;
	for (; planned != end && index != wqe->packets; index++, planned++, span += mtu, left -= mtu) {
		bool asks = eager || planned + 1 == end;

		if (index && index + 1 != wqe->packets) {
			if (left < mtu)
				break;
			middle.psn = wqe->first_psn + index;
			middle.ack_request = asks || (index + 1) % ACK_REQUEST_INTERVAL == 0;
			if (wqe->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM)
				plan_packet_as(planned, middle, OP_WRITE_MIDDLE, span);
			else
				plan_packet_as(planned, middle, OP_SEND_MIDDLE, span);
		} else {
			struct packet packet = data_packet(qp, wqe, index, asks);

			if (left < packet.payload_length)
				break;
			plan_packet(planned, &packet, span);
		}
	}
	return planned;
}

static ALWAYS_INLINE bool plan_whole(const struct qp *qp, struct send_wqe *wqe, uint8_t opcode,
				     struct planned_packet *planned)
{
	const struct packet packet = whole_packet(qp, wqe, opcode, wqe->first_psn);
	uint8_t *payload;

	if (unlikely(!find_payload(qp, wqe, &payload)))
		return false;
	plan_packet(planned, &packet, payload);
	return true;
}

/* A request that is not started yet may be given its PSNs any number of times. */
static ALWAYS_INLINE uint32_t plan_requests(struct qp *qp, struct burst_plan *plan, int32_t room,
					    uint32_t longest)
{
	const struct planned_packet *end = plan->packets + MIN(room, BURST_PACKETS);
	const uint32_t posted = load_acquire(&qp->send_queue.posted);
	struct planned_packet *planned = plan->packets;
	uint32_t psn = qp->requester.next_psn;
	uint32_t next = qp->requester.next;

	plan->message_packets = 1;
	for (bool started = next != qp->requester.fresh; planned != end && next != posted;
	     next++, started = false) {
		struct send_wqe *wqe = send_queue_at(&qp->send_queue, next);
		struct planned_packet *first = planned;

		if (unlikely(wqe->opcode > IBV_WR_SEND_WITH_IMM || wqe->flags & IBV_SEND_FENCE ||
			     wqe->status || wqe->length - 1 >= longest))
			break;
		if (!started)
			wqe->first_psn = psn;
		wqe->packets = packets_for(qp, wqe->length);
		if (wqe->packets == 1 &&
		    (wqe->opcode == IBV_WR_RDMA_WRITE
			     ? plan_whole(qp, wqe, OP_WRITE_ONLY, planned)
			     : wqe->opcode == IBV_WR_SEND && plan_whole(qp, wqe, OP_SEND_ONLY, planned))) {
			planned++;
			psn++;
			continue;
		}
		planned = plan_message(qp, wqe, psn, planned, end);
		psn += planned - first;
		plan->message_packets = MAX(plan->message_packets, wqe->packets);
		if (psn - wqe->first_psn != wqe->packets)
			break;
	}
	plan->count = planned - plan->packets;
	return next;
}

bool express_send_burst(struct qp *qp, int32_t room)
{
	struct requester *requester = &qp->requester;
	struct burst_plan plan;
	unsigned int sent;
	uint32_t next;

	if (qp->service != SERVICE_RC || qp->attributes.qp_state != IBV_QPS_RTS ||
	    requester->next_psn != requester->high_psn || requester->fresh - requester->next > 1)
		return false;
	next = plan_requests(qp, &plan, room,
			     zero_copy_is_offered(qp, qp->mtu) ? LINK_ATTACH_FROM - 1 : MESSAGE_MAX);
	sent = plan.count ? burst_send(qp, &plan) : 0;
	if (!sent)
		return false;
	requester->high_psn = requester->next_psn += sent;
	/* Unless all of the plan has left, the request that it ended in is sought from the start. */
	if (sent == plan.count && next != requester->next)
		requester->next = next - 1;
	for (const struct send_wqe *wqe;; requester->next++) {
		wqe = send_queue_at(&qp->send_queue, requester->next);
		if (requester->next_psn - wqe->first_psn > wqe->packets)
			continue;
		requester->fresh = requester->next + 1;
		requester->next += requester->next_psn - wqe->first_psn == wqe->packets;
		return true;
	}
}

static ALWAYS_INLINE bool send_held_ack(struct qp *qp, bool bare)
{
	const struct packet packet = {
		.opcode = OP_ACKNOWLEDGE,
		.qpn = qp->attributes.dest_qp_num,
		.psn = qp->responder.expected_psn - 1,
		.syndrome = SYNDROME_ACK_NO_CREDITS,
		.msn = qp->responder.msn,
	};
	struct emission emission;

	if (unlikely(!emit_begin_connected(&emission, qp, &packet, bare)))
		return false;
	emit_end(&emission, qp);
	return true;
}

/* The frame is flushed first and the accounting follows, since only the frame adds to latency. */
static ALWAYS_INLINE bool post_one(struct qp *qp, bool bare)
{
	bool was_idle = qp->requester.unacked_psn == qp->requester.next_psn;
	struct egress *egress = qp->egress;
	bool acknowledged;

	if (!send_request(qp, bare))
		return false;
	acknowledged = qp->responder.ack_held && send_held_ack(qp, bare);
	egress->flush_ns = egress->link->ops->flush(egress->link, qp->transport->now_ns);
	egress_activate(qp->transport, egress);
	if (acknowledged)
		ack_note_held_sent(qp);
	requester_note_sent(qp, was_idle);
	qp_check_invariants(qp);
	return list_empty(&egress->acks);
}

/* A short message from an idle queue pair would be served first anyway, so it may pass bulk. */
static ALWAYS_INLINE bool may_skip_turn(const struct qp *qp)
{
	const struct destination *destination = qp->destination;
	enum lane lane = qp->requester.lane;

	return list_empty(&destination->waiting[lane]) &&
	       qp->egress->in_flight < qp->egress->limit &&
	       destination_room(destination, lane, qp->transport->now_ns) > 0 &&
	       (!egress_has_waiters(qp->egress) || (lane == LANE_SHORT && !qp->requester.charged));
}

bool express_post(struct qp *qp)
{
	if (!sends_new_requests(qp) || congestion_is_pacing(qp) || requester_is_repairing(qp) ||
	    waiting_requests(qp) != 1 || list_linked(&qp->requester.node) ||
	    requester_room(qp) <= 0)
		return false;
	requester_choose_lane(qp);
	if (!may_skip_turn(qp))
		return false;
	return qp->egress->link->takes_bare ? post_one(qp, true) : post_one(qp, false);
}
