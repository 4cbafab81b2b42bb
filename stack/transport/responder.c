/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/responder.h"

#include <netinet/ip.h>

#include "stack/transport/ack.h"
#include "stack/transport/checks.h"
#include "stack/transport/explain.h"
#include "stack/transport/resources.h"
#include "stack/transport/selective.h"

#define NAKS_MAX 3
#define WENT_BACK_PACKETS 16

#define FLUSH_GLOBAL 1
#define FLUSH_PERSISTENT 2
#define FLUSH_WHOLE_REGION 1

enum execution {
	EXECUTED,
	NOT_READY,
	INVALID,
	ACCESS_REFUSED,
	INVALIDATION_REFUSED,
	RECEIVE_TOO_SHORT,
	RECEIVE_UNUSABLE,
};

/* What each end learns of a request that fails for good. */
static const struct {
	uint8_t syndrome;
	enum ibv_wc_status status; /* of the message's receive */
} refusals[] = {
	[INVALID] = {SYNDROME_NAK_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR},
	[ACCESS_REFUSED] = {SYNDROME_NAK_ACCESS, IBV_WC_LOC_ACCESS_ERR},
	[INVALIDATION_REFUSED] = {SYNDROME_NAK_ACCESS, IBV_WC_REM_INV_REQ_ERR},
	[RECEIVE_TOO_SHORT] = {SYNDROME_NAK_INVALID_REQUEST, IBV_WC_LOC_LEN_ERR},
	[RECEIVE_UNUSABLE] = {SYNDROME_NAK_OPERATION, IBV_WC_LOC_PROT_ERR},
};

static ALWAYS_INLINE struct packet_place place_of(const struct packet *packet)
{
	return (struct packet_place){packet->traits & (IS_SEND | IS_WRITE),
				     packet->traits & IS_FIRST, packet->traits & IS_LAST};
}

static struct srq *shared_queue(const struct qp *qp, uint32_t srq_number)
{
	return unlikely(qp->created.xrcd) ? xrcd_find(qp->created.xrcd, srq_number)
					  : qp->created.srq;
}

struct accessor responder_accessor(const struct qp *qp, uint32_t srq_number)
{
	struct srq *srq;

	if (likely(!qp->created.xrcd))
		return qp_accessor(qp);
	srq = shared_queue(qp, srq_number);
	return (struct accessor){srq ? srq->attributes.pd : NULL, qp->serial};
}

static COLD enum execution invalid(struct qp *qp, const struct packet *packet, const char *cause)
{
	explain_invalid_request(qp, packet, cause);
	return INVALID;
}

static ALWAYS_INLINE bool take_receive(struct qp *qp)
{
	return responder_take_receive(qp, shared_queue(qp, qp->responder.srq_number));
}

static ALWAYS_INLINE bool scatter(struct qp *qp, uint32_t offset, const uint8_t *data,
				  uint32_t length)
{
	struct srq *srq = shared_queue(qp, qp->responder.srq_number);
	struct accessor who = {srq ? srq->attributes.pd : qp->created.pd, qp->serial};

	return sges_transfer(who, qp->responder.receive->sges, offset, TRANSFER_WRITE,
			     (uint8_t *)data, length);
}

static ALWAYS_INLINE void complete_receive(struct qp *qp, struct completion completion,
					   bool solicited)
{
	struct cq *cq = qp->created.receive_cq;
	struct completion *entry;

	qp->responder.has_receive = false;
	if (unlikely(qp->created.xrcd)) {
		struct srq *srq = shared_queue(qp, qp->responder.srq_number);

		if (!srq)
			return;
		cq = srq->attributes.cq;
	}
	entry = qp_completion(qp, cq);
	if (unlikely(!entry))
		return;
	*entry = completion;
	entry->wr_id = qp->responder.receive->wr_id;
	if (completion.status == IBV_WC_SUCCESS)
		ack_note_receive(qp);
	qp_complete(qp, cq, entry, solicited);
}

bool responder_gives_up_receive(const struct qp *qp)
{
	if (!qp->responder.has_receive)
		return false;
	/* The receives of an XRC SRQ that has been destroyed have nowhere to complete. */
	return shared_queue(qp, qp->responder.srq_number) || (qp->reliable && !qp->created.xrcd);
}

void responder_abandon_receive(struct qp *qp, enum ibv_wc_status status)
{
	if (status != IBV_WC_WR_FLUSH_ERR)
		qp_count(qp, COUNTER_RECEIVE_ERROR);
	complete_receive(qp, (struct completion){.status = status, .opcode = IBV_WC_RECV}, true);
}

static ALWAYS_INLINE struct completion arrival(const struct qp *qp, const struct packet *packet,
					       enum ibv_wc_opcode opcode, uint32_t length)
{
	struct completion completion = {
		.opcode = opcode,
		.byte_length = length,
		.source_qpn = qp->attributes.dest_qp_num,
		.sl = qp->attributes.ah_attr.sl,
	};

	if (packet->traits & HAS_IMMEDIATE) {
		completion.flags = IBV_WC_WITH_IMM;
		completion.immediate = packet->immediate;
	} else if (packet->traits & HAS_IETH) {
		completion.flags = IBV_WC_WITH_INV;
		completion.immediate = be32toh(packet->immediate);
	}
	return completion;
}

static ALWAYS_INLINE enum execution execute_send(struct qp *qp, const struct packet *packet,
						 struct accessor who)
{
	struct responder *responder = &qp->responder;

	if (unlikely(packet->payload_length > responder->receive->length - responder->offset))
		return RECEIVE_TOO_SHORT;
	if (unlikely(!scatter(qp, responder->offset, packet->payload, packet->payload_length)))
		return RECEIVE_UNUSABLE;
	responder->offset += packet->payload_length;
	if (unlikely(packet->traits & HAS_IETH) &&
	    window_invalidate(who.pd, who.serial, be32toh(packet->immediate)))
		return INVALIDATION_REFUSED;
	if (packet->traits & IS_LAST)
		complete_receive(qp, arrival(qp, packet, IBV_WC_RECV, responder->offset),
				 packet->solicited);
	return EXECUTED;
}

static ALWAYS_INLINE bool enabled(struct qp *qp, const struct packet *packet, unsigned int access)
{
	if (likely(qp_allows(qp, access)))
		return true;
	invalid(qp, packet, "qp_access_flags does not allow it");
	return false;
}

/*
 * Each packet checks the key for all that is still to come, so a bad range changes no memory, and a
 * key that is taken away stops the rest. A message of no bytes checks no key (C9-88).
 */
static ALWAYS_INLINE enum execution execute_write(struct qp *qp, const struct packet *packet,
						  struct accessor who)
{
	struct responder *responder = &qp->responder;
	bool last = packet->traits & IS_LAST;
	struct cursor cursor;
	uint32_t remaining;

	if (packet->traits & IS_FIRST) {
		responder->write_address = packet->address;
		responder->write_rkey = packet->rkey;
		responder->write_length = packet->dma_length;
	}
	remaining = responder->write_length - responder->offset;
	if (unlikely(!payload_fits_write(place_of(packet), packet->payload_length, remaining)))
		return invalid(qp, packet, "the packets do not add up to the WRITE's length");
	if (likely(remaining) &&
	    !key_resolve(who, responder->write_rkey, responder->write_address + responder->offset,
			 remaining, IBV_ACCESS_REMOTE_WRITE, &cursor))
		return ACCESS_REFUSED;
	if (likely(remaining) &&
	    unlikely(!cursor_transfer(&cursor, last ? TRANSFER_WRITE_LAST : TRANSFER_WRITE,
				      (void *)packet->payload, packet->payload_length)))
		return ACCESS_REFUSED;
	responder->offset += packet->payload_length;
	if (packet->traits & HAS_IMMEDIATE)
		complete_receive(qp,
				 arrival(qp, packet, IBV_WC_RECV_RDMA_WITH_IMM, responder->offset),
				 packet->solicited);
	return EXECUTED;
}

static enum execution execute_read(struct qp *qp, const struct packet *packet, struct accessor who)
{
	struct cursor cursor;

	if (!enabled(qp, packet, IBV_ACCESS_REMOTE_READ))
		return INVALID;
	if (packet->dma_length > MESSAGE_MAX)
		return invalid(qp, packet, "the READ is longer than 2 GiB");
	if (packet->dma_length && !key_resolve(who, packet->rkey, packet->address,
					       packet->dma_length, IBV_ACCESS_REMOTE_READ, &cursor))
		return ACCESS_REFUSED;
	resources_add(qp, packet, packet->dma_length, packet->address);
	return EXECUTED;
}

static enum execution execute_atomic(struct qp *qp, const struct packet *packet,
				     struct accessor who, enum atomic_kind kind)
{
	unsigned int access =
		kind == ATOMIC_STORE ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
	uint64_t compare = kind == ATOMIC_COMPARE_SWAP ? packet->compare : 0;
	struct cursor cursor;
	uint64_t value;

	if (!enabled(qp, packet, access))
		return INVALID;
	if (kind != ATOMIC_STORE)
		value = packet->swap_add;
	else if (packet->payload_length == sizeof(value) && packet->dma_length == sizeof(value))
		memcpy(&value, packet->payload, sizeof(value));
	else
		return invalid(qp, packet, "an ATOMIC WRITE is 8 bytes");
	if (packet->address % sizeof(value))
		return invalid(qp, packet, "the address is not a multiple of 8");
	if (!key_resolve(who, packet->rkey, packet->address, sizeof(value), access, &cursor))
		return ACCESS_REFUSED;
	if (cursor.position % sizeof(value))
		return invalid(qp, packet, "the memory behind the address is not aligned to 8");
	if (cursor.null)
		value = 0;
	else if (!guarded_atomic(cursor_address(&cursor), kind, &value, compare))
		return ACCESS_REFUSED;
	resources_add(qp, packet, 0, value);
	return EXECUTED;
}

/* Earlier WRITEs were stores by a processor, so they are already visible to every other. */
static enum execution execute_flush(struct qp *qp, const struct packet *packet, struct accessor who)
{
	unsigned int placement = packet->flush_kind & FETH_PLACEMENT_MASK;
	bool whole = (packet->flush_kind >> FETH_SELECTIVITY_SHIFT & 3) == FLUSH_WHOLE_REGION;
	unsigned int access = (placement & FLUSH_GLOBAL ? ACCESS_FLUSH_GLOBAL : 0) |
			      (placement & FLUSH_PERSISTENT ? ACCESS_FLUSH_PERSISTENT : 0);
	const struct region *region = keys_find(who.pd->keys, packet->rkey);
	struct cursor cursor;

	if (!access)
		return invalid(qp, packet, "the FLUSH has no placement type");
	if (!region || region->kind != REGION_MEMORY ||
	    !key_resolve(who, packet->rkey, whole ? region->iova : packet->address,
			 whole ? 0 : packet->dma_length, access, &cursor))
		return ACCESS_REFUSED;
	resources_add(qp, packet, 0, 0);
	return EXECUTED;
}

static enum execution execute_rd_atomic(struct qp *qp, const struct packet *packet,
					struct accessor who)
{
	if (unlikely(!qp->responder.resources) && !resources_allocate(qp))
		return NOT_READY;
	if (!resources_have_room(qp))
		return invalid(qp, packet, "more READs and atomics than max_dest_rd_atomic allows");
	switch (packet->opcode & OP_MASK) {
	case OP_READ_REQUEST:
		return execute_read(qp, packet, who);
	case OP_COMPARE_SWAP:
		return execute_atomic(qp, packet, who, ATOMIC_COMPARE_SWAP);
	case OP_FETCH_ADD:
		return execute_atomic(qp, packet, who, ATOMIC_FETCH_ADD);
	case OP_ATOMIC_WRITE:
		return execute_atomic(qp, packet, who, ATOMIC_STORE);
	default:
		return execute_flush(qp, packet, who);
	}
}

static ALWAYS_INLINE enum execution execute(struct qp *qp, const struct packet *packet)
{
	struct responder *responder = &qp->responder;
	uint32_t kind = packet->traits & (IS_SEND | IS_WRITE);
	struct accessor who;

	if (unlikely(!opcode_is_in_sequence(qp, place_of(packet))))
		return invalid(qp, packet, "it cannot follow the packet before");
	if (packet->traits & IS_FIRST) {
		responder->offset = 0;
		responder->srq_number = packet->other_queue;
	}
	who = responder_accessor(qp, responder->srq_number);
	if (unlikely(!who.pd))
		return invalid(qp, packet, "the XRC domain has no such SRQ");
	if (kind == IS_WRITE && packet->traits & IS_FIRST &&
	    !enabled(qp, packet, IBV_ACCESS_REMOTE_WRITE))
		return INVALID;
	/* The receive comes before the length and the key, so that it can report their errors. */
	if (packet->traits & (IS_SEND | HAS_IMMEDIATE) && unlikely(!take_receive(qp)))
		return NOT_READY;
	if (unlikely(!payload_fits_mtu(qp, place_of(packet), packet->payload_length)))
		return invalid(qp, packet, "the length does not fit; both ends need one path_mtu");
	if (kind == IS_SEND)
		return execute_send(qp, packet, who);
	if (kind == IS_WRITE)
		return execute_write(qp, packet, who);
	return execute_rd_atomic(qp, packet, who);
}

static COLD void account_for(struct qp *qp, const struct packet *packet, enum execution verdict)
{
	switch (verdict) {
	case NOT_READY:
		qp_drop(qp, packet, NULL, COUNTER_OUT_OF_BUFFER);
		break;
	case ACCESS_REFUSED:
	case INVALIDATION_REFUSED:
		explain_refused_access(qp, packet);
		qp_count(qp, COUNTER_ACCESS_REFUSED);
		break;
	case RECEIVE_TOO_SHORT:
		explain_receive_failure(qp, packet, IBV_WC_LOC_LEN_ERR);
		qp_count(qp, COUNTER_RECEIVE_TOO_SHORT);
		break;
	case RECEIVE_UNUSABLE:
		explain_receive_failure(qp, packet, IBV_WC_LOC_PROT_ERR);
		break;
	default:
		qp_count(qp, COUNTER_INVALID_REQUEST);
	}
}

/*
 * The responder's error classes (IBTA 9.9.3). A reliable service fails, and reports that through
 * the message's receive if it has one, and otherwise by an event (C9-222.1). An unreliable service
 * drops the message and goes on, unless its own receive is unusable.
 */
static COLD void reject(struct qp *qp, const struct packet *packet, enum execution verdict)
{
	bool completes = verdict == RECEIVE_UNUSABLE || responder_gives_up_receive(qp);

	account_for(qp, packet, verdict);
	if (completes)
		responder_abandon_receive(qp, refusals[verdict].status);
	if (!qp->reliable) {
		qp->responder.message = 0;
		if (verdict == RECEIVE_UNUSABLE)
			qp_fail(qp);
	} else if (verdict == NOT_READY) {
		ack_owe_nak(qp, SYNDROME_RNR | qp->attributes.min_rnr_timer);
	} else {
		ack_refuse(qp, refusals[verdict].syndrome, !completes);
	}
}

/* On UC, the rest of the message in progress will never come. */
static COLD void drop_unfinished(struct qp *qp, const struct packet *next)
{
	if (responder_gives_up_receive(qp)) {
		explain_receive_failure(qp, next, IBV_WC_REM_INV_REQ_ERR);
		responder_abandon_receive(qp, IBV_WC_REM_INV_REQ_ERR);
	}
	qp->responder.message = 0;
}

static NOINLINE void take_next(struct qp *qp, const struct packet *packet)
{
	struct packet_place place = place_of(packet);
	enum execution verdict;

	/* UC starts again at any first packet, even if no PSN was missed: its sender has failed. */
	if (unlikely(!qp->reliable) && place.first && qp->responder.message)
		drop_unfinished(qp, packet);
	verdict = execute(qp, packet);
	if (unlikely(verdict != EXECUTED))
		reject(qp, packet, verdict);
	else if (place.kind)
		responder_advance(qp, place, packet->psn, packet->ack_request && qp->reliable);
}

/* After an RNR NAK the requester goes back, so nothing is worth keeping. */
static bool keep_early(struct qp *qp, const struct packet *packet)
{
	return (qp->responder.gap & SYNDROME_KIND_MASK) != SYNDROME_RNR && selective_prepare(qp) &&
	       selective_keep_request(qp, packet);
}

/*
 * The specification has one NAK for a gap, so a card that loses the same packet again waits out its
 * whole timeout. A PSN that falls shows that it has gone back, and is answered again. Each NAK may
 * cost it a retry, so there are few, and none for a fall that reordering could explain.
 */
static bool gap_needs_nak(struct qp *qp, uint32_t psn)
{
	struct responder *responder = &qp->responder;
	bool went_back = psn_diff(psn, responder->early_psn) <= -WENT_BACK_PACKETS;

	responder->early_psn = psn;
	if (!responder->gap)
		responder->naks = 0;
	else if (responder->gap != SYNDROME_NAK_SEQUENCE || !went_back ||
		 responder->naks == NAKS_MAX)
		return false;
	responder->naks++;
	return true;
}

/* A duplicate is answered again but never executed again. */
static NOINLINE void take_out_of_sequence(struct qp *qp, const struct packet *packet)
{
	struct responder *responder = &qp->responder;
	bool duplicate = psn_diff(packet->psn, responder->expected_psn) < 0;

	if (!duplicate && keep_early(qp, packet)) {
		qp_count(qp, COUNTER_OUT_OF_SEQUENCE);
		ack_owe_nak(qp, SYNDROME_NAK_SEQUENCE);
		return;
	}
	qp_drop(qp, packet, NULL, duplicate ? COUNTER_DUPLICATE_REQUEST : COUNTER_OUT_OF_SEQUENCE);
	if (!qp->reliable) {
		/* UC starts again at any first packet (C9-152). */
		drop_unfinished(qp, packet);
		if (packet->traits & IS_FIRST)
			take_next(qp, packet);
	} else if (duplicate && packet->traits & (IS_SEND | IS_WRITE)) {
		ack_owe(qp, false);
	} else if (duplicate) {
		resources_replay(qp, packet);
	} else if (gap_needs_nak(qp, packet->psn)) {
		ack_owe_nak(qp, SYNDROME_NAK_SEQUENCE);
	}
}

/* Executes what waited behind the gap, up to the next one or the first that is refused. */
static void take_kept(struct qp *qp, struct selective *selective)
{
	struct responder *responder = &qp->responder;
	const struct packet *kept;

	while (!responder->gap && !qp->overran &&
	       (kept = reorder_take(&selective->requests, responder->expected_psn)))
		take_next(qp, kept);
	selective->gap_open =
		!responder->gap && psn_diff(selective->seen_end, responder->expected_psn) > 0;
	if (selective->gap_open) {
		ack_owe_nak(qp, SYNDROME_NAK_SEQUENCE);
		return;
	}
	reorder_clear(&selective->requests);
	ack_owe(qp, false);
}

static NOINLINE void fill_gap(struct qp *qp, const struct packet *packet)
{
	struct responder *responder = &qp->responder;

	/* A NAK that has not left yet would name the wrong PSN now. */
	responder->gap = 0;
	if (responder->syndrome)
		responder->syndrome = SYNDROME_ACK_NO_CREDITS;
	take_next(qp, packet);
	if (qp->selective && qp->selective->gap_open)
		take_kept(qp, qp->selective);
}

void responder_receive(struct qp *qp, const struct packet *packet)
{
	if (unlikely(packet->psn != qp->responder.expected_psn))
		take_out_of_sequence(qp, packet);
	else if (unlikely(qp->responder.gap))
		fill_gap(qp, packet);
	else
		take_next(qp, packet);
}

/* The GRH area holds an IPv6 header, or ends with an IPv4 one (A17.4.5.2). */
void responder_receive_datagram(struct qp *qp, const struct packet *packet,
				const struct envelope_view *envelope)
{
	uint32_t length = GRH_LENGTH + packet->payload_length;
	struct completion completion = arrival(qp, packet, IBV_WC_RECV, length);
	uint8_t grh[GRH_LENGTH] = {0};

	if (envelope->ipv6)
		memcpy(grh, envelope->ip, GRH_LENGTH);
	else
		memcpy(grh + GRH_LENGTH - sizeof(struct iphdr), envelope->ip, sizeof(struct iphdr));
	completion.flags |= IBV_WC_GRH;
	completion.source_qpn = packet->other_queue;
	/* An untagged frame has no SL. ConnectX gives 2 for IPv4, and UCX relies on that. */
	if (envelope->ip == envelope->frame + ETH_HLEN)
		completion.sl = envelope->ipv6 ? 0 : 2;
	else
		completion.sl = envelope->frame[ETH_HLEN] >> 5;
	if (unlikely(packet->qkey != qp->attributes.qkey))
		qp_drop(qp, packet, envelope, COUNTER_BAD_QKEY);
	else if (unlikely(!take_receive(qp)))
		reject(qp, packet, NOT_READY);
	else if (unlikely(length > qp->responder.receive->length))
		reject(qp, packet, RECEIVE_TOO_SHORT);
	else if (unlikely(!scatter(qp, 0, grh, GRH_LENGTH) ||
			  !scatter(qp, GRH_LENGTH, packet->payload, packet->payload_length)))
		reject(qp, packet, RECEIVE_UNUSABLE);
	else
		complete_receive(qp, completion, packet->solicited);
}
