/* SPDX-License-Identifier: BSD-3-Clause */
/* With the opcode and the kind of frame as constants, building a packet is a few stores. */
#include "stack/transport/ack.h"
#include "stack/transport/burst.h"
#include "stack/transport/congestion.h"
#include "stack/transport/destination.h"
#include "stack/transport/emit.h"
#include "stack/transport/express.h"
#include "stack/transport/invariants.h"
#include "stack/transport/key_memo.h"
#include "stack/transport/requester.h"
#include "stack/transport/zero_copy.h"

#define REQUESTS_AHEAD 2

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

/* The bytes from `offset` on that lie together in one region; or 0. */
static uint32_t find_span(const struct qp *qp, struct send_wqe *wqe, uint32_t offset,
			  uint8_t **span)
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

/* Plans a message's packets from `index` on, as long as each lies in one span. Returns how many. */
static NOINLINE uint32_t plan_message(const struct qp *qp, struct send_wqe *wqe, uint32_t index,
				      struct burst_plan *plan, uint32_t most)
{
	const uint8_t middle =
		wqe->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM ? OP_WRITE_MIDDLE : OP_SEND_MIDDLE;
	const uint32_t first_place = plan->count;
	const uint32_t first_index = index;
	uint8_t *span = NULL;
	uint32_t left = find_span(qp, wqe, index * qp->mtu, &span);
	uint32_t end = MIN(wqe->packets, index + most);

	if (left < wqe->length - index * qp->mtu)
		end = MIN(end, index + left / qp->mtu);
	while (index != end) {
		uint32_t middles = index ? MIN(end, wqe->packets - 1) - index : 0;

		if (middles) {
			plan_middles(plan, qp, middle, wqe->first_psn + index, span, middles);
		} else {
			struct packet packet = data_packet(qp, wqe, index, false);

			plan_packet(plan, plan->count++, &packet, span);
		}
		index += MAX(middles, 1);
		span += (size_t)MAX(middles, 1) * qp->mtu;
	}
	for (index = first_index | (ACK_REQUEST_INTERVAL - 1); index < end;
	     index += ACK_REQUEST_INTERVAL)
		plan_ack_request(plan, first_place + index - first_index);
	return end - first_index;
}

/* What a short request must have in common with the one before it, to be planned from that. */
static ALWAYS_INLINE bool has_same_shape(const struct send_wqe *wqe, const struct send_wqe *model)
{
	const struct send_wqe ignored = {.flags = IBV_SEND_SIGNALED};
	uint32_t words[3];

	memcpy(&words[0], &wqe->opcode, sizeof(*words));
	memcpy(&words[1], &model->opcode, sizeof(*words));
	memcpy(&words[2], &ignored.opcode, sizeof(*words));
	return wqe->length == model->length && !((words[0] ^ words[1]) & ~words[2]);
}

/*
 * Plans the WRITEs from `next` on that are like the plan's last, whose request is `model` and whose
 * key the memo has. Only their PSNs, addresses and rkeys are new. Returns how many.
 */
static NOINLINE uint32_t plan_like_writes(const struct send_queue *queue, uint32_t next,
					  uint32_t most, const struct key_memo *memo,
					  struct planned_packet *last)
{
	const struct send_wqe model = *send_queue_at(queue, next - 1);
	const uint64_t highest = memo->length - model.length;
	const size_t stride = queue->stride;
	const struct planned_packet *first = last + 1;
	uint8_t *slot = (uint8_t *)send_queue_at(queue, next);
	uint32_t psn = model.first_psn;
	struct planned_packet *planned = last + 1;

	if (memo->length < model.length)
		return 0;
	for (most = MIN(most, queue->mask + 1 - (next & queue->mask)); most;
	     most--, slot += stride) {
		struct send_wqe *wqe = (struct send_wqe *)slot;
		const struct ibv_sge *sge = (const struct ibv_sge *)wqe->data;
		uint8_t *at = planned->headers + offsetof(struct bth, psn);

		if (!has_same_shape(wqe, &model) || sge->lkey != memo->key ||
		    sge->addr - memo->iova > highest)
			break;
		*planned = *last;
		planned++->payload = memo->memory + (sge->addr - memo->iova);
		wqe->first_psn = ++psn;
		wqe->packets = 1;
		put32(&at, (psn & PSN_MASK) | BTH_ACK_REQUEST);
		put64(&at, wqe->remote_address);
		put32(&at, wqe->rkey);
	}
	return planned - first;
}

/* Plans the usual short requests from `next` on: SENDs and WRITEs of one packet, from one place. */
static NOINLINE uint32_t plan_whole_requests(const struct qp *qp, uint32_t next, uint32_t most,
					     uint32_t longest, struct burst_plan *plan)
{
	const size_t first_place = plan->count;
	uint32_t psn = qp->requester.next_psn + plan->count;
	struct key_memo memo = {0};
	size_t place = first_place;

	for (; place != first_place + most; place++, psn++) {
		struct send_wqe *wqe = send_queue_at(&qp->send_queue, next++);
		const struct ibv_sge *sge = (const struct ibv_sge *)wqe->data;
		const uint8_t *payload = wqe->data;
		struct packet packet;

		if (wqe->length - 1 >= longest ||
		    unlikely(wqe->flags & IBV_SEND_FENCE || wqe->status) ||
		    (wqe->opcode != IBV_WR_RDMA_WRITE && wqe->opcode != IBV_WR_SEND))
			break;
		if (!(wqe->flags & IBV_SEND_INLINE) &&
		    (wqe->sge_count != 1 ||
		     !(payload = key_memo_locate(&memo, qp->created.pd, sge->lkey, sge->addr,
						 wqe->length, ACCESS_LOCAL_READ))))
			break;
		if (wqe->opcode == IBV_WR_RDMA_WRITE) {
			packet = whole_packet(qp, wqe, OP_WRITE_ONLY, psn);
			plan_packet(plan, place, &packet, payload);
		} else {
			packet = whole_packet(qp, wqe, OP_SEND_ONLY, psn);
			plan_packet(plan, place, &packet, payload);
		}
		wqe->first_psn = psn;
		wqe->packets = 1;
		if (wqe->opcode == IBV_WR_RDMA_WRITE && !(wqe->flags & IBV_SEND_INLINE) &&
		    place == first_place && most > 1) {
			uint32_t like = plan_like_writes(&qp->send_queue, next, most - 1, &memo,
							 &plan->packets[place]);

			for (size_t i = 1; i <= like; i++)
				plan->lengths[place + i] = plan->lengths[place];
			place += like;
			next += like;
			psn += like;
		}
	}
	plan->count = place;
	return place - first_place;
}

/*
 * Returns the first request that is not wholly in the plan. One that is not started yet may be
 * given its PSNs any number of times.
 */
static uint32_t plan_requests(const struct qp *qp, struct burst_plan *plan, uint32_t most,
			      uint32_t longest)
{
	const uint32_t posted = load_acquire(&qp->send_queue.posted);
	uint32_t next = qp->requester.next;

	plan_begin(plan, qp);
	for (; plan->count != most && next != posted; next++) {
		struct send_wqe *wqe = send_queue_at(&qp->send_queue, next);
		uint32_t psn = qp->requester.next_psn + plan->count;
		uint32_t whole = wqe->length > qp->mtu
					 ? 0
					 : plan_whole_requests(
						   qp, next, MIN(most - plan->count, posted - next),
						   MIN(longest, qp->mtu), plan);

		if (whole) {
			next += whole - 1;
			continue;
		}
		if (wqe->opcode > IBV_WR_SEND_WITH_IMM || wqe->flags & IBV_SEND_FENCE ||
		    wqe->status || wqe->length - 1 >= longest)
			break;
		if (next + 1 != qp->requester.fresh)
			wqe->first_psn = psn;
		/* Under --lcores another core has written it. */
		if (posted - next > REQUESTS_AHEAD)
			prefetch_bytes(
				(uint8_t *)send_queue_at(&qp->send_queue, next + REQUESTS_AHEAD),
				sizeof(*wqe) + sizeof(struct ibv_sge));
		wqe->packets = packets_for(qp, wqe->length);
		plan->message_packets = MAX(plan->message_packets, wqe->packets);
		psn += plan_message(qp, wqe, psn - wqe->first_psn, plan, most - plan->count);
		if (psn - wqe->first_psn != wqe->packets)
			break;
	}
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
	next = plan_requests(qp, &plan, MIN(room, BURST_PACKETS),
			     zero_copy_is_offered(qp, qp->mtu) ? LINK_ATTACH_FROM - 1
							       : MESSAGE_MAX);
	if (!plan.count)
		return false;
	/* See send_burst(). */
	for (size_t i = congestion_wants_every_ack(qp) ? 0 : room - 1; i < plan.count; i++)
		plan_ack_request(&plan, i);
	sent = burst_send(qp, &plan);
	if (!sent)
		return false;
	requester->high_psn = requester->next_psn += sent;
	/* Unless all of the plan has left, the request that it ended in is sought from the start.
	 */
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
