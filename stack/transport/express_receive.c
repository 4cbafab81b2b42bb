/* SPDX-License-Identifier: BSD-3-Clause */
/* With the opcode as a constant, each of the responder's checks is a comparison or two. */
#include "stack/transport/checks.h"
#include "stack/transport/completer.h"
#include "stack/transport/express.h"
#include "stack/transport/invariants.h"
#include "stack/transport/key_memo.h"
#include "stack/transport/responder.h"
#include "stack/transport/run.h"

/* What is left to look at, once the BTH's words have been read. */
struct arrival {
	const uint8_t *at;
	uint32_t length; /* from there to the padding */
	struct packet_place place;
	bool solicited;
	/* Of a run, which guards its copies and acknowledges for it; otherwise NULL. */
	struct key_memo *memo;
};

static ALWAYS_INLINE bool find_target(const struct qp *qp, struct key_memo *memo, uint32_t rkey,
				      uint64_t address, uint32_t length, uint8_t **target)
{
	if (!memo)
		return key_locate(qp->created.pd, rkey, address, length, IBV_ACCESS_REMOTE_WRITE,
				  target);
	*target = key_memo_locate(memo, qp->created.pd, rkey, address, length,
				  IBV_ACCESS_REMOTE_WRITE);
	return *target;
}

static ALWAYS_INLINE bool store_write(uint8_t *target, struct arrival arrival)
{
	if (!arrival.memo)
		return guarded_transfer(arrival.place.last ? TRANSFER_WRITE_LAST : TRANSFER_WRITE,
					target, (void *)arrival.at, arrival.length);
	/* A fault must find all that came before this copy done, and nothing that follows it. */
	atomic_signal_fence(memory_order_seq_cst);
	if (arrival.place.last)
		copy_in_order(target, arrival.at, arrival.length);
	else
		copy_payload(target, arrival.at, arrival.length, COPY_PLAIN);
	atomic_signal_fence(memory_order_seq_cst);
	return true;
}

static ALWAYS_INLINE bool place_write(struct qp *qp, struct arrival arrival)
{
	struct responder *responder = &qp->responder;
	uint64_t address = arrival.place.first ? 0 : responder->write_address + responder->offset;
	uint32_t remaining = arrival.place.first ? 0 : responder->write_length - responder->offset;
	uint32_t rkey = arrival.place.first ? 0 : responder->write_rkey;
	uint8_t *target;

	if (arrival.place.first) {
		if (arrival.length < sizeof(struct reth) || !qp_allows(qp, IBV_ACCESS_REMOTE_WRITE))
			return false;
		address = take64(&arrival.at);
		rkey = take32(&arrival.at);
		remaining = take32(&arrival.at);
		arrival.length -= sizeof(struct reth);
	}
	if (!payload_fits_mtu(qp, arrival.place, arrival.length) ||
	    !payload_fits_write(arrival.place, arrival.length, remaining) ||
	    !find_target(qp, arrival.memo, rkey, address, remaining, &target) ||
	    !store_write(target, arrival))
		return false;
	if (arrival.place.first && !arrival.place.last) {
		responder->write_address = address;
		responder->write_rkey = rkey;
		responder->write_length = remaining;
		responder->offset = 0;
	}
	if (!arrival.place.last)
		responder->offset += arrival.length;
	return true;
}

static ALWAYS_INLINE void complete_send(struct qp *qp, struct completion *entry, uint32_t length,
					bool solicited)
{
	*entry = (struct completion){
		.wr_id = qp->responder.receive->wr_id,
		.opcode = IBV_WC_RECV,
		.byte_length = length,
		.source_qpn = qp->attributes.dest_qp_num,
		.sl = qp->attributes.ah_attr.sl,
	};
	qp->responder.has_receive = false;
	ack_note_receive(qp);
	qp_complete(qp, qp->created.receive_cq, entry, solicited);
}

/* It declines a payload that would reach past the receive's first scatter entry. */
static ALWAYS_INLINE bool place_send(struct qp *qp, struct arrival arrival)
{
	struct responder *responder = &qp->responder;
	const struct ibv_sge *sge = responder->receive->sges;
	uint32_t offset = arrival.place.first ? 0 : responder->offset;
	struct srq *srq = qp->created.srq;
	struct completion *entry;
	uint8_t *target;

	if (!payload_fits_mtu(qp, arrival.place, arrival.length) ||
	    !responder_take_receive(qp, srq))
		return false;
	entry = cq_next(qp->created.receive_cq, qp->transport->index);
	if (!entry || !responder->receive->sge_count ||
	    (uint64_t)offset + arrival.length > sge->length ||
	    !key_locate(srq ? srq->attributes.pd : qp->created.pd, sge->lkey, sge->addr + offset,
			arrival.length, IBV_ACCESS_LOCAL_WRITE, &target) ||
	    !guarded_transfer(TRANSFER_WRITE, target, (void *)arrival.at, arrival.length))
		return false;
	if (arrival.place.last)
		complete_send(qp, entry, offset + arrival.length, arrival.solicited);
	else
		responder->offset = offset + arrival.length;
	return true;
}

static ALWAYS_INLINE bool take_request(struct qp *qp, uint32_t psn_word, uint32_t kind,
				       struct arrival arrival)
{
	struct responder *responder = &qp->responder;

	arrival.place.kind = kind;
	if (unlikely((psn_word & ~BTH_ACK_REQUEST) != responder->expected_psn || responder->gap ||
		     !opcode_is_in_sequence(qp, arrival.place)) ||
	    unlikely(!(kind == IS_SEND ? place_send(qp, arrival) : place_write(qp, arrival))))
		return false;
	responder_advance(qp, arrival.place, responder->expected_psn,
			  !arrival.memo && psn_word & BTH_ACK_REQUEST);
	return true;
}

static ALWAYS_INLINE bool take_only(struct qp *qp, uint32_t psn_word, uint32_t kind,
				    struct arrival arrival)
{
	arrival.place.first = arrival.place.last = true;
	return take_request(qp, psn_word, kind, arrival);
}

/* A packet of a longer message. It is out of line, so that the one-packet path spills no registers.
 */
static NOINLINE bool take_part(struct qp *qp, uint32_t psn_word, uint8_t opcode, const uint8_t *at,
			       uint32_t length, bool solicited)
{
	struct arrival arrival = {
		.at = at,
		.length = length,
		.place.first = opcode == OP_SEND_FIRST || opcode == OP_WRITE_FIRST,
		.place.last = opcode == OP_SEND_LAST || opcode == OP_WRITE_LAST,
		.solicited = solicited,
	};

	if (opcode <= OP_SEND_LAST)
		return take_request(qp, psn_word, IS_SEND, arrival);
	return opcode >= OP_WRITE_FIRST && opcode <= OP_WRITE_LAST &&
	       take_request(qp, psn_word, IS_WRITE, arrival);
}

static ALWAYS_INLINE bool take_ack(struct qp *qp, uint32_t psn_word, struct arrival arrival)
{
	return arrival.length == sizeof(uint32_t) && !(psn_word & BTH_RESERVED_MASK) &&
	       (take32(&arrival.at) >> 24 & SYNDROME_KIND_MASK) == SYNDROME_ACK &&
	       completer_take_ack(qp, psn_word & PSN_MASK);
}

static ALWAYS_INLINE bool is_running(const struct qp *qp)
{
	enum ibv_qp_state state = qp->attributes.qp_state;

	return qp->service == SERVICE_RC &&
	       (state == IBV_QPS_RTS || (state == IBV_QPS_RTR && qp->responder.established));
}

bool express_receive(struct qp *qp, const uint8_t *bytes, uint32_t length)
{
	struct run_packet packet;
	struct arrival arrival;
	bool taken;

	if (unlikely(!is_running(qp) || !predict_bth(&packet, bytes, length)))
		return false;
	arrival = (struct arrival){
		.at = packet.at, .length = packet.length, .solicited = packet.solicited};
	if (packet.opcode == OP_WRITE_ONLY)
		taken = take_only(qp, packet.psn_word, IS_WRITE, arrival);
	else if (packet.opcode == OP_SEND_ONLY)
		taken = take_only(qp, packet.psn_word, IS_SEND, arrival);
	else if (packet.opcode == OP_ACKNOWLEDGE)
		taken = take_ack(qp, packet.psn_word, arrival);
	else
		taken = take_part(qp, packet.psn_word, packet.opcode, arrival.at, arrival.length,
				  arrival.solicited);
	if (likely(taken))
		qp_count_received(qp, length);
	qp_check_invariants(qp);
	return taken;
}

struct write_run {
	struct frame_run *run;
	struct key_memo memo;
	volatile uint32_t psn_words; /* of all that were taken, together */
};

static ALWAYS_INLINE bool take_write(struct write_run *writes, const struct run_packet *packet,
				     bool first, bool last)
{
	return take_request(writes->run->qp, packet->psn_word, IS_WRITE,
			    (struct arrival){.at = packet->at,
					     .length = packet->length,
					     .place = {.first = first, .last = last},
					     .memo = &writes->memo});
}

/*
 * Takes the WRITEs of one packet that follow `packet`, and differ from it only in their PSN and
 * address. The memo has their key. It stops short of where the PSNs wrap.
 */
static ALWAYS_INLINE void repeat_whole_writes(struct write_run *writes, struct run_packet packet,
					      struct run_pattern pattern, enum run_kind kind)
{
	struct frame_run *run = writes->run;
	struct responder *responder = &run->qp->responder;
	const struct frame *end =
		run->frames + MIN(run->count, run->taken + PSN_MASK - responder->expected_psn);
	const struct key_memo memo = writes->memo;
	struct arrival arrival = {.length = packet.length - sizeof(struct reth),
				  .place = {IS_WRITE, true, true},
				  .memo = &writes->memo};
	const uint64_t key_and_length = (uint64_t)memo.key << 32 | arrival.length;

	if (!responder->expected_psn || memo.length < arrival.length || !memo.length)
		return;
	for (const struct frame *frame = run->frames + run->taken; frame != end; frame++) {
		uint64_t offset;

		arrival.at = run_repeats(&packet, frame, &pattern, kind);
		if (!arrival.at || take32(&arrival.at) != ++packet.psn_word)
			return;
		offset = take64(&arrival.at) - memo.iova;
		if (take64(&arrival.at) != key_and_length || offset > memo.length - arrival.length)
			return;
		store_write(memo.memory + offset, arrival);
		responder->expected_psn++;
		responder->msn++;
		run->bytes += packet.whole_length;
		run->taken++;
	}
}

static ALWAYS_INLINE void take_writes_of(struct write_run *writes, enum run_kind kind)
{
	struct frame_run *run = writes->run;
	const struct run_pattern pattern = pattern_of(run, kind);
	struct run_packet packet;

	while (run->taken < run->count) {
		run_fetch_next(run, run->taken, kind);
		if (!run_open(&packet, &run->frames[run->taken], &pattern, kind))
			return;
		if (!(packet.opcode == OP_WRITE_ONLY	 ? take_write(writes, &packet, true, true)
		      : packet.opcode == OP_WRITE_MIDDLE ? take_write(writes, &packet, false, false)
		      : packet.opcode == OP_WRITE_FIRST
			      ? take_write(writes, &packet, true, false)
			      : packet.opcode == OP_WRITE_LAST &&
					take_write(writes, &packet, false, true)))
			return;
		writes->psn_words |= packet.psn_word;
		run->bytes += packet.whole_length;
		run->taken++;
		if (packet.opcode == OP_WRITE_ONLY && packet.length < RUN_LONG_BYTES)
			repeat_whole_writes(writes, packet, pattern, kind);
	}
}

static void take_writes(void *argument)
{
	struct write_run *writes = argument;

	FOR_KIND_OF(writes->run, take_writes_of, writes);
}

static void receive_writes(struct frame_run *run)
{
	struct write_run writes = {.run = run};
	uint32_t msn = run->qp->responder.msn;

	guarded_call(take_writes, &writes);
	/* Only a lone message may have its ACK held for the reply. */
	if (writes.psn_words & BTH_ACK_REQUEST)
		ack_owe(run->qp, run->qp->responder.msn - msn == 1 && !run->qp->responder.message);
}

unsigned int express_receive_run(struct frame_run *run)
{
	const uint8_t *at = run->envelope ? run->envelope->transport : run->frames->data;
	uint8_t opcode = take32(&at) >> 24;
	struct qp *qp = run->qp;

	at += sizeof(uint32_t);
	if (!is_running(qp))
		return 0;
	if (opcode >= OP_READ_RESPONSE_FIRST && opcode <= OP_READ_RESPONSE_ONLY)
		completer_take_responses(run, take32(&at));
	else if (opcode >= OP_WRITE_FIRST && opcode <= OP_WRITE_ONLY &&
		 opcode != OP_WRITE_LAST_IMMEDIATE &&
		 (take32(&at) & ~BTH_ACK_REQUEST) == qp->responder.expected_psn)
		receive_writes(run);
	count_many(&qp->transport->counters, COUNTER_RECEIVED_PACKETS, run->taken);
	count_many(&qp->transport->counters, COUNTER_RECEIVED_BYTES, run->bytes);
	qp_check_invariants(qp);
	return run->taken;
}
