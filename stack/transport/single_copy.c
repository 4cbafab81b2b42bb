/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/single_copy.h"

#include "stack/transport/checks.h"
#include "stack/transport/completer.h"
#include "stack/transport/congestion.h"
#include "stack/transport/destination.h"
#include "stack/transport/invariants.h"

/* For less, the system call costs more than a copy. */
#define MESSAGE_MIN (32U * 1024)
#define RUN_PACKETS_MAX 64U
/*
 * What a ring holds outlasts its writer, and a reference does not. So a run may be referred to only
 * if more than that is posted behind it: once a program can count on the ring, it has been fetched.
 */
#define BACKLOG_MIN (1U << 20)
#define REQUESTS_LOOKED_AT (BACKLOG_MIN / MESSAGE_MIN)

static bool suits(const struct qp *qp, uint64_t message_length)
{
	return message_length >= MESSAGE_MIN && qp->service == SERVICE_RC &&
	       !qp->transport->in_last_flush && !qp->transport->may_end_unseen &&
	       !congestion_is_pacing(qp) && !egress_bulk_yields(qp->egress, qp->transport->now_ns);
}

static bool has_backlog(const struct qp *qp, uint32_t index)
{
	/* Pairs with the release in send_queue_commit(). */
	uint32_t count = load_acquire(&qp->send_queue.posted) - qp->requester.next;
	uint64_t wanted = (uint64_t)(index + RUN_PACKETS_MAX) * qp->mtu + BACKLOG_MIN;
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < MIN(count, 2 * REQUESTS_LOOKED_AT) && bytes <= wanted; i++)
		bytes += send_queue_at(&qp->send_queue, qp->requester.next + i)->length;
	return bytes > wanted;
}

static enum referral refer(struct qp *qp, const struct packet *first, const uint8_t *payload,
			   uint32_t packets)
{
	struct egress *egress = qp->egress;
	const struct link_referrer *referrer = egress->link->referrer;
	uint8_t bth[sizeof(struct bth)];
	int error;

	packet_build_bth(first, bth);
	error = referrer->refer(referrer->link, bth, payload, packets * qp->mtu);
	egress->flush_ns = 0;
	if (error)
		return error == -EAGAIN ? REFERRAL_LINK_FULL : REFERRAL_DECLINED;
	if (!list_linked(&egress->referring))
		list_append(&qp->transport->referring, &egress->referring);
	count_many(&qp->transport->counters, COUNTER_SENT_PACKETS, packets);
	count_many(&qp->transport->counters, COUNTER_SENT_BYTES, packets * (sizeof(bth) + qp->mtu));
	return REFERRAL_SENT;
}

enum referral single_copy_request(struct qp *qp, int32_t room)
{
	struct requester *requester = &qp->requester;
	const struct send_wqe *wqe = send_queue_at(&qp->send_queue, requester->next);
	const struct ibv_sge *sge = (const struct ibv_sge *)wqe->data;
	uint32_t index = requester->next_psn - wqe->first_psn;
	enum referral referral;
	uint8_t *payload;
	uint32_t packets;

	if (!suits(qp, wqe->length) || wqe->opcode > IBV_WR_SEND_WITH_IMM || wqe->sge_count != 1 ||
	    wqe->status || requester->next_psn != requester->high_psn ||
	    !has_backlog(qp, requester->next == requester->fresh ? 0 : index))
		return REFERRAL_DECLINED;
	if (requester->next == requester->fresh || !index || index + 1 == wqe->packets)
		return REFERRAL_AFTER_ONE;
	if (!key_locate(qp->created.pd, sge->lkey, sge->addr, wqe->length, ACCESS_LOCAL_READ,
			&payload))
		return REFERRAL_DECLINED;
	packets = MIN(MIN(wqe->packets - 1 - index, RUN_PACKETS_MAX), (uint32_t)room);
	referral = refer(qp,
			 &(struct packet){.opcode = wqe->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM
							    ? OP_WRITE_MIDDLE
							    : OP_SEND_MIDDLE,
					  .qpn = qp->attributes.dest_qp_num,
					  .psn = requester->next_psn,
					  .ack_request = true},
			 payload + (size_t)index * qp->mtu, packets);
	if (referral == REFERRAL_SENT) {
		requester->high_psn = requester->next_psn += packets;
		requester->loss_excused = true;
	}
	return referral;
}

enum referral single_copy_respond(struct qp *qp, struct responder_resource *resource)
{
	uint32_t packets = MIN(packets_for(qp, resource->remaining) - 1, RUN_PACKETS_MAX);
	enum referral referral;
	uint8_t *payload;

	if (!suits(qp, (uint64_t)resource->packets * qp->mtu) || resource->replayed ||
	    !key_locate(qp->created.pd, resource->rkey, resource->value, resource->remaining,
			IBV_ACCESS_REMOTE_READ, &payload))
		return REFERRAL_DECLINED;
	if (!resource->started || !packets)
		return REFERRAL_AFTER_ONE;
	referral = refer(qp,
			 &(struct packet){.opcode = OP_READ_RESPONSE_MIDDLE,
					  .qpn = qp->attributes.dest_qp_num,
					  .psn = resource->next_psn},
			 payload, packets);
	if (referral == REFERRAL_SENT) {
		resource->next_psn = psn_add(resource->next_psn, packets);
		resource->value += (uint64_t)packets * qp->mtu;
		resource->remaining -= packets * qp->mtu;
	}
	return referral;
}

static void recall(struct egress *egress)
{
	const struct link_referrer *referrer = egress->link->referrer;

	if (referrer)
		referrer->recall(referrer->link);
}

void single_copy_recall_all(struct transport *transport)
{
	list_for_each(node, &transport->referring)
		recall(container_of(node, struct egress, referring));
}

void single_copy_recall(const struct qp *qp)
{
	if (qp->egress && list_linked(&qp->egress->referring) &&
	    (qp->requester.unacked_psn != qp->requester.high_psn || qp->responder.resources))
		recall(qp->egress);
}

bool single_copy_is_pending(const struct transport *transport)
{
	list_for_each(node, &transport->referring) {
		const struct link_referrer *referrer =
			container_of(node, struct egress, referring)->link->referrer;

		if (referrer && referrer->is_pending(referrer->link))
			return true;
	}
	return false;
}

static uint8_t *find_write_target(const struct qp *qp, uint32_t length)
{
	const struct responder *responder = &qp->responder;
	uint32_t remaining = responder->write_length - responder->offset;
	uint8_t *target;

	return payload_fits_write((struct packet_place){.kind = IS_WRITE}, length, remaining) &&
			       key_locate(qp->created.pd, responder->write_rkey,
					  responder->write_address + responder->offset, remaining,
					  IBV_ACCESS_REMOTE_WRITE, &target)
		       ? target
		       : NULL;
}

static uint8_t *find_receive_target(const struct qp *qp, uint32_t length)
{
	const struct responder *responder = &qp->responder;
	const struct ibv_sge *sge = responder->receive->sges;
	const struct srq *srq = qp->created.srq;
	uint8_t *target;

	if (!responder->has_receive || !responder->receive->sge_count ||
	    (uint64_t)responder->offset + length > sge->length)
		return NULL;
	return key_locate(srq ? srq->attributes.pd : qp->created.pd, sge->lkey,
			  sge->addr + responder->offset, length, IBV_ACCESS_LOCAL_WRITE, &target)
		       ? target
		       : NULL;
}

uint8_t *single_copy_find_target(struct qp *qp, const struct referred_run *run)
{
	const struct responder *responder = &qp->responder;
	enum ibv_qp_state state = qp->attributes.qp_state;
	bool expected =
		(run->psn_word & ~BTH_ACK_REQUEST) == responder->expected_psn && !responder->gap;

	if (qp->service != SERVICE_RC || (state != IBV_QPS_RTR && state != IBV_QPS_RTS) ||
	    run->length % qp->mtu)
		return NULL;
	if (run->opcode == OP_READ_RESPONSE_MIDDLE)
		return completer_find_response_target(qp, run->psn_word, run->length);
	if (expected && run->opcode == OP_WRITE_MIDDLE && responder->message == IS_WRITE)
		return find_write_target(qp, run->length);
	if (expected && run->opcode == OP_SEND_MIDDLE && responder->message == IS_SEND)
		return find_receive_target(qp, run->length);
	return NULL;
}

void single_copy_advance(struct qp *qp, const struct referred_run *run)
{
	struct responder *responder = &qp->responder;
	uint32_t packets = run->length / qp->mtu;

	count_many(&qp->transport->counters, COUNTER_SINGLE_COPY, packets);
	count_many(&qp->transport->counters, COUNTER_RECEIVED_PACKETS, packets);
	count_many(&qp->transport->counters, COUNTER_RECEIVED_BYTES,
		   packets * sizeof(struct bth) + run->length);
	if (run->opcode == OP_READ_RESPONSE_MIDDLE) {
		completer_pass_responses(qp, packets);
	} else {
		responder->offset += run->length;
		responder_advance(qp, (struct packet_place){.kind = responder->message},
				  psn_add(responder->expected_psn, packets - 1),
				  run->psn_word & BTH_ACK_REQUEST);
	}
	qp_check_invariants(qp);
}
