/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/completer.h"

#include "stack/transport/explain.h"
#include "stack/transport/recovery.h"
#include "stack/transport/requester.h"
#include "stack/transport/run.h"
#include "stack/transport/selective.h"
#include "stack/transport/shown_ack.h"
#include "stack/transport/work.h"
#include "stack/transport/zero_copy.h"

static ALWAYS_INLINE void complete(struct qp *qp, const struct send_wqe *wqe,
				   enum ibv_wc_status status)
{
	struct completion *entry = qp_completion(qp, qp->created.send_cq);

	if (unlikely(!entry))
		return;
	*entry = (struct completion){
		.wr_id = wqe->wr_id,
		.reclaimed = &qp->send_queue.reclaimed,
		.reclaim_to = qp->requester.done,
		.byte_length = wqe->length,
		.status = status,
		.opcode = work_kinds[wqe->opcode].completion,
		.flags = work_is(wqe, WORK_IMMEDIATE) ? IBV_WC_WITH_IMM : 0,
	};
	qp_complete(qp, qp->created.send_cq, entry, status != IBV_WC_SUCCESS);
}

void completer_check_drained(struct qp *qp)
{
	if (qp->requester.done != qp->requester.fresh)
		return;
	qp->attributes.sq_draining = false;
	if (qp->attributes.en_sqd_async_notify)
		qp_raise_event(qp, IBV_EVENT_SQ_DRAINED);
}

static ALWAYS_INLINE void retire(struct qp *qp, const struct send_wqe *wqe)
{
	qp->requester.done++;
	if (wqe->flags & IBV_SEND_SIGNALED)
		complete(qp, wqe, IBV_WC_SUCCESS);
	if (unlikely(qp->attributes.sq_draining))
		completer_check_drained(qp);
}

void completer_retire(struct qp *qp, const struct send_wqe *wqe)
{
	retire(qp, wqe);
}

static struct send_wqe *oldest(const struct qp *qp)
{
	return send_queue_at(&qp->send_queue, qp->requester.done);
}

static void fail_oldest(struct qp *qp, enum ibv_wc_status status)
{
	const struct send_wqe *wqe = oldest(qp);

	qp->requester.done++;
	complete(qp, wqe, status);
}

void completer_flush(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	while (requester->done != load_acquire(&qp->send_queue.posted))
		fail_oldest(qp, IBV_WC_WR_FLUSH_ERR);
	requester->next = requester->fresh = requester->done;
}

void completer_fail(struct qp *qp, enum ibv_wc_status status)
{
	explain_send_failure(qp, status);
	qp_count(qp, COUNTER_SEND_ERROR);
	zero_copy_recall(qp);
	fail_oldest(qp, status);
	if (qp->reliable) {
		qp_fail(qp);
		return;
	}
	qp->attributes.qp_state = IBV_QPS_SQE;
	qp->attributes.sq_draining = false;
	completer_flush(qp);
}

/* Retires the SENDs and WRITEs that end before `end` and need no more. Returns the oldest that is
 * left. */
static ALWAYS_INLINE const struct send_wqe *pass_unsignalled(struct qp *qp, uint32_t end)
{
	const struct send_wqe *wqe = oldest(qp);
	uint32_t done = qp->requester.done;

	if (wqe->flags & IBV_SEND_SIGNALED)
		return wqe;
	while (!(wqe->flags & IBV_SEND_SIGNALED) && wqe->opcode <= IBV_WR_SEND_WITH_IMM &&
	       psn_before(wqe->first_psn + wqe->packets, end))
		wqe = send_queue_at(&qp->send_queue, ++done);
	if (done != qp->requester.done)
		qp->requester.unacked_psn = wqe->first_psn;
	qp->requester.done = done;
	return wqe;
}

/*
 * Takes every PSN before `end` as executed. Stops, and returns false, at a request whose own
 * response must come first.
 */
static ALWAYS_INLINE bool acknowledge(struct qp *qp, uint32_t end)
{
	struct requester *requester = &qp->requester;

	while (requester->unacked_psn != end) {
		const struct send_wqe *wqe = pass_unsignalled(qp, end);
		uint32_t wqe_end = wqe->first_psn + wqe->packets;

		if (unlikely(work_is(wqe, WORK_AWAITS_RESPONSE)))
			return false;
		if (psn_before(end, wqe_end)) {
			requester->unacked_psn = end;
			break;
		}
		requester->unacked_psn = wqe_end;
		retire(qp, wqe);
	}
	return true;
}

/*
 * Follows a rise of `unacked_psn`. After going back, a late ACK of the first transmission may cover
 * packets that were about to be sent again, so `next_psn` skips them.
 */
static ALWAYS_INLINE void settle(struct qp *qp, uint32_t was_unacked)
{
	struct requester *requester = &qp->requester;

	if (requester->unacked_psn == was_unacked)
		return;
	if (unlikely(requester->moved))
		requester->moved = requester->unacked_psn != requester->high_psn;
	if (unlikely(psn_before(requester->next_psn, requester->unacked_psn))) {
		requester->next_psn = requester->unacked_psn;
		requester->next = requester->done;
	}
	recovery_note_progress(qp, requester->unacked_psn - was_unacked);
	requester_recharge(qp);
	requester_schedule(qp);
}

static enum ibv_wc_status store_response(struct qp *qp, const struct send_wqe *wqe,
					 const struct packet *packet)
{
	uint32_t offset = (qp->requester.unacked_psn - wqe->first_psn) * qp->mtu;
	bool atomic = wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		      wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	uint32_t length = wqe->opcode == IBV_WR_RDMA_READ ? MIN(wqe->length - offset, qp->mtu) : 0;
	const uint8_t *data = packet->payload;
	uint64_t original;

	if (unlikely(!work_is(wqe, WORK_AWAITS_RESPONSE) || packet->payload_length != length ||
		     atomic != !!(packet->traits & HAS_ATOMIC_ACK_ETH)))
		return IBV_WC_BAD_RESP_ERR;
	/* A response with data can only acknowledge. */
	if (packet->traits & HAS_AETH &&
	    unlikely((packet->syndrome & SYNDROME_KIND_MASK) != SYNDROME_ACK))
		return IBV_WC_BAD_RESP_ERR;
	if (atomic) {
		original = packet->swap_add;
		data = (const uint8_t *)&original;
		length = sizeof(original);
	}
	return sges_transfer(qp_accessor(qp), (const struct ibv_sge *)wqe->data, offset,
			     TRANSFER_WRITE, (uint8_t *)data, length)
		       ? IBV_WC_SUCCESS
		       : IBV_WC_LOC_PROT_ERR;
}

/* The next responses to the oldest request have been stored. */
static void pass_responses(struct qp *qp, const struct send_wqe *wqe, uint32_t packets)
{
	struct requester *requester = &qp->requester;

	while (requester->reads_count &&
	       requester->read_ends[requester->reads_oldest % LIMIT_READS] -
			       requester->unacked_psn - 1 <
		       packets) {
		requester->reads_oldest++;
		requester->reads_count--;
	}
	requester->unacked_psn += packets;
	if (requester->unacked_psn - wqe->first_psn == wqe->packets)
		retire(qp, wqe);
}

static enum ibv_wc_status take_response(struct qp *qp, const struct packet *packet)
{
	const struct send_wqe *wqe = oldest(qp);
	enum ibv_wc_status status = store_response(qp, wqe, packet);

	if (likely(status == IBV_WC_SUCCESS))
		pass_responses(qp, wqe, 1);
	return status;
}

/* What is still to come of the oldest READ. */
struct response_run {
	struct frame_run *run;
	uint8_t *target;
	uint32_t remaining;
};

static ALWAYS_INLINE bool is_read_response(struct run_packet *packet)
{
	if (packet->opcode == OP_READ_RESPONSE_MIDDLE)
		return true;
	packet->length -= sizeof(uint32_t);
	return packet->opcode >= OP_READ_RESPONSE_FIRST &&
	       packet->opcode <= OP_READ_RESPONSE_ONLY &&
	       (take32(&packet->at) >> 24 & SYNDROME_KIND_MASK) == SYNDROME_ACK;
}

static ALWAYS_INLINE void store_responses_of(struct response_run rest, enum run_kind kind)
{
	struct frame_run *run = rest.run;
	const struct run_pattern pattern = pattern_of(run, kind);
	const struct requester *requester = &run->qp->requester;
	const unsigned int most = MIN(run->count, requester->high_psn - requester->unacked_psn);
	struct run_packet packet;

	for (unsigned int i = 0; i < most && rest.remaining; run->taken = ++i) {
		run_fetch_next(run, i, kind);
		if (!run_open(&packet, &run->frames[i], &pattern, kind) ||
		    !is_read_response(&packet) ||
		    (packet.psn_word & ~BTH_ACK_REQUEST) != psn_add(requester->unacked_psn, i) ||
		    packet.length != MIN(rest.remaining, run->qp->mtu))
			return;
		copy_payload(rest.target, packet.at, packet.length, COPY_PLAIN);
		atomic_signal_fence(memory_order_seq_cst);
		rest.target += packet.length;
		rest.remaining -= packet.length;
		run->bytes += packet.whole_length;
	}
}

static void store_responses(void *argument)
{
	const struct response_run *responses = argument;

	FOR_KIND_OF(responses->run, store_responses_of, *responses);
}

static COLD void take_nak(struct qp *qp, uint8_t syndrome)
{
	if ((syndrome & SYNDROME_KIND_MASK) == SYNDROME_RNR) {
		recovery_note_not_ready(qp, syndrome & SYNDROME_VALUE_MASK);
	} else if (syndrome == SYNDROME_NAK_SEQUENCE) {
		qp_count(qp, COUNTER_SEQUENCE_NAK);
		recovery_note_loss(qp);
	} else if (syndrome == SYNDROME_NAK_INVALID_REQUEST) {
		completer_fail(qp, IBV_WC_REM_INV_REQ_ERR);
	} else if (syndrome == SYNDROME_NAK_ACCESS) {
		completer_fail(qp, IBV_WC_REM_ACCESS_ERR);
	} else if (syndrome == SYNDROME_NAK_OPERATION) {
		completer_fail(qp, IBV_WC_REM_OP_ERR);
	} else {
		qp_count(qp, COUNTER_BAD_OPCODE);
	}
}

/* While repairing: takes in all that has arrived early and is no longer behind a gap. */
static NOINLINE void catch_up(struct qp *qp)
{
	struct selective *selective = qp->selective;
	struct requester *requester = &qp->requester;
	uint32_t was_unacked = requester->unacked_psn;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	while (status == IBV_WC_SUCCESS &&
	       psn_before(requester->unacked_psn, selective->executed_end) &&
	       !acknowledge(qp, selective->executed_end)) {
		const struct packet *kept =
			reorder_take(&selective->responses, requester->unacked_psn);

		if (!kept)
			break;
		status = take_response(qp, kept);
	}
	settle(qp, was_unacked);
	if (status == IBV_WC_SUCCESS)
		selective_review(qp);
	else
		completer_fail(qp, status);
}

/* While it waits out an RNR NAK, the requester has gone back already and has nothing to repair. */
static bool may_repair(struct qp *qp)
{
	return qp->requester.state != REQUESTER_AWAITS_RNR_TIMER && selective_prepare(qp);
}

/* A response before `end` is missing. `packet` is the one at `end`, or NULL if it has no data. */
static NOINLINE void note_gap(struct qp *qp, uint32_t end, const struct packet *packet)
{
	if (!requester_is_repairing(qp))
		qp_count(qp, COUNTER_IMPLIED_NAK);
	if (may_repair(qp))
		selective_note_answered(qp, end + !!packet, packet);
	else
		recovery_note_loss(qp);
}

/* Gives the response's PSN as the requester counts them. False if nothing waits for it. */
static ALWAYS_INLINE bool locate(struct qp *qp, const struct packet *packet, uint32_t *psn)
{
	const struct requester *requester = &qp->requester;
	uint32_t ahead = (uint32_t)psn_diff(packet->psn, requester->unacked_psn);

	*psn = requester->unacked_psn + ahead;
	if (likely(ahead < requester->high_psn - requester->unacked_psn))
		return true;
	qp_drop(qp, packet, NULL, COUNTER_STALE_RESPONSE);
	/* If it answers a request from before a reset, so does the word. */
	shown_ack_sweep(qp);
	return false;
}

/* A long READ is asked for in parts. Once one is refused, those before it are not repeated. */
static COLD bool refuses_oldest(const struct qp *qp, const struct packet *nak, uint32_t psn)
{
	return nak->syndrome == SYNDROME_NAK_ACCESS &&
	       psn - oldest(qp)->first_psn < oldest(qp)->packets;
}

/* Every response acknowledges all that came before its PSN, and an ACK its own too. */
void completer_receive(struct qp *qp, const struct packet *packet)
{
	uint32_t was_unacked = qp->requester.unacked_psn;
	bool has_data = (packet->opcode & OP_MASK) != OP_ACKNOWLEDGE;
	bool nak = !has_data && (packet->syndrome & SYNDROME_KIND_MASK) != SYNDROME_ACK;
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	bool in_order;
	uint32_t end;

	if (!locate(qp, packet, &end))
		return;
	end += !(has_data || nak);
	in_order = acknowledge(qp, end);
	if (likely(in_order) && has_data)
		status = take_response(qp, packet);
	settle(qp, was_unacked);
	if (unlikely(!in_order) && !(nak && refuses_oldest(qp, packet, end)))
		note_gap(qp, end, has_data ? packet : NULL);
	else if (unlikely(status != IBV_WC_SUCCESS))
		completer_fail(qp, status);
	else if (unlikely(nak))
		take_nak(qp, packet->syndrome);
	if (unlikely(requester_is_repairing(qp)))
		catch_up(qp);
}

bool completer_take_ack(struct qp *qp, uint32_t psn)
{
	const struct requester *requester = &qp->requester;
	uint32_t was_unacked = requester->unacked_psn;
	uint32_t ahead = (psn - was_unacked) & PSN_MASK;
	bool in_order;

	if (unlikely(requester_is_repairing(qp) || ahead >= requester->high_psn - was_unacked))
		return false;
	in_order = acknowledge(qp, was_unacked + ahead + 1);
	settle(qp, was_unacked);
	qp_check_overrun(qp);
	return in_order;
}

/* False unless the PSN is the next of a READ whose memory lies together. */
static ALWAYS_INLINE bool find_rest_of_read(const struct qp *qp, uint32_t psn_word,
					    struct response_run *rest)
{
	const struct send_wqe *wqe = oldest(qp);
	const struct ibv_sge *sge = (const struct ibv_sge *)wqe->data;
	uint32_t unacked_psn = qp->requester.unacked_psn;
	uint32_t offset;

	if (requester_is_repairing(qp) || unacked_psn == qp->requester.high_psn ||
	    (psn_word ^ unacked_psn) & PSN_MASK || wqe->opcode != IBV_WR_RDMA_READ ||
	    wqe->sge_count != 1)
		return false;
	offset = (unacked_psn - wqe->first_psn) * qp->mtu;
	rest->remaining = wqe->length - offset;
	return key_locate(qp->created.pd, sge->lkey, sge->addr + offset, rest->remaining,
			  IBV_ACCESS_LOCAL_WRITE, &rest->target);
}

uint8_t *completer_find_response_target(const struct qp *qp, uint32_t psn_word, uint32_t length)
{
	struct response_run rest;

	return find_rest_of_read(qp, psn_word, &rest) && length < rest.remaining &&
			       length / qp->mtu < qp->requester.high_psn - qp->requester.unacked_psn
		       ? rest.target
		       : NULL;
}

void completer_pass_responses(struct qp *qp, uint32_t packets)
{
	uint32_t was_unacked = qp->requester.unacked_psn;

	pass_responses(qp, oldest(qp), packets);
	settle(qp, was_unacked);
	qp_check_overrun(qp);
}

void completer_take_responses(struct frame_run *run, uint32_t psn_word)
{
	struct response_run responses = {.run = run};

	if (!find_rest_of_read(run->qp, psn_word, &responses))
		return;
	guarded_call(store_responses, &responses);
	if (run->taken)
		completer_pass_responses(run->qp, run->taken);
}

/* To an end that cannot repeat selectively, a report is a NAK like any other. */
void completer_receive_report(struct qp *qp, const struct packet *packet)
{
	uint32_t psn;

	if (!may_repair(qp)) {
		completer_receive(qp, packet);
	} else if (locate(qp, packet, &psn)) {
		qp_count(qp, COUNTER_SEQUENCE_NAK);
		selective_note_report(qp, psn, packet);
		catch_up(qp);
	}
}
