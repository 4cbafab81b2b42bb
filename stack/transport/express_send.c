/* SPDX-License-Identifier: BSD-3-Clause */
/* With the opcode and the kind of frame as constants, building a packet is a few stores. */
#include "stack/transport/ack.h"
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

static ALWAYS_INLINE bool send_whole(struct qp *qp, struct send_wqe *wqe, uint8_t opcode, bool bare)
{
	const struct packet packet = {
		.opcode = opcode,
		.payload_length = wqe->length,
		.qpn = qp->attributes.dest_qp_num,
		.psn = qp->requester.next_psn,
		.solicited = opcode == OP_SEND_ONLY && wqe->flags & IBV_SEND_SOLICITED,
		.ack_request = true,
		.address = wqe->remote_address,
		.rkey = wqe->rkey,
		.dma_length = wqe->length,
	};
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
	if (qp->egress->link->takes_bare)
		while (sent < most && send_request(qp, true))
			sent++;
	else
		while (sent < most && send_request(qp, false))
			sent++;
	return sent;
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
