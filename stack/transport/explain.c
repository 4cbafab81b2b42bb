/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/explain.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/transport/responder.h"
#include "stack/transport/work.h"

_Static_assert(COUNTERS <= 256, "struct last_drop has eight bits for a counter");

#define NAMED(constant) [constant] = #constant

struct line {
	enum log_level level;
	size_t length;
	char text[768];
};

static const char *const status_names[] = {
	NAMED(IBV_WC_LOC_LEN_ERR),  NAMED(IBV_WC_LOC_PROT_ERR),	   NAMED(IBV_WC_MW_BIND_ERR),
	NAMED(IBV_WC_BAD_RESP_ERR), NAMED(IBV_WC_REM_INV_REQ_ERR), NAMED(IBV_WC_REM_ACCESS_ERR),
	NAMED(IBV_WC_REM_OP_ERR),   NAMED(IBV_WC_RETRY_EXC_ERR),   NAMED(IBV_WC_RNR_RETRY_EXC_ERR),
	NAMED(IBV_WC_GENERAL_ERR),
};

static const char *const work_names[] = {
	[IBV_WC_SEND] = "SEND",
	[IBV_WC_RDMA_WRITE] = "WRITE",
	[IBV_WC_RDMA_READ] = "READ",
	[IBV_WC_COMP_SWAP] = "COMPARE AND SWAP",
	[IBV_WC_FETCH_ADD] = "FETCH AND ADD",
	[IBV_WC_BIND_MW] = "BIND",
	[IBV_WC_LOCAL_INV] = "LOCAL INVALIDATE",
	[WC_FLUSH] = "FLUSH",
	[WC_ATOMIC_WRITE] = "ATOMIC WRITE",
};

static PRINTF(2, 3) void say(struct line *line, const char *format, ...)
{
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = vsnprintf(line->text + line->length, sizeof(line->text) - line->length, format,
			   arguments);
	va_end(arguments);
	line->length = MIN(line->length + (size_t)MAX(length, 0), sizeof(line->text) - 1);
}

/* Drops have their own limit, so a flood of them hides no error. */
static bool admit(struct line *line, struct transport *transport, enum log_level level)
{
	line->level = level;
	line->length = 0;
	return log_admit(level == LOG_LEVEL_ERROR ? &transport->error_lines
						  : &transport->debug_lines,
			 level, transport->now_ns);
}

/* The program that uses a stream knows of no queue pair, and gets an errno. */
static bool begin(struct line *line, const struct qp *qp, bool fails, const char *side)
{
	struct addressing addressing;

	if (!admit(line, qp->transport,
		   fails && !qp->created.patience_ns ? LOG_LEVEL_ERROR : LOG_LEVEL_DEBUG))
		return false;
	say(line, "qp %#x (%s", qp->qpn, side);
	if (qp->service != SERVICE_UD && qp->egress) {
		envelope_describe(&qp->path.envelope, &addressing);
		say(line, ", at %s; its peer is qp %#x at %s", gid_text(&addressing.source).text,
		    qp->attributes.dest_qp_num, gid_text(&addressing.destination).text);
	}
	say(line, "): ");
	return true;
}

static void end(const struct line *line)
{
	log_write(line->level, "%s", line->text);
}

static void say_range(struct line *line, uint64_t length, uint64_t address, const char *kind,
		      uint32_t key)
{
	say(line, "%" PRIu64 " bytes at %#" PRIx64 " with %s %#x", length, address, kind, key);
}

static void say_access(struct line *line, unsigned int access)
{
	static const char *const names[] = {"LOCAL_WRITE",     "REMOTE_WRITE", "REMOTE_READ",
					    "REMOTE_ATOMIC",   "MW_BIND",      [8] = "FLUSH_GLOBAL",
					    "FLUSH_PERSISTENT"};
	const char *separator = "";

	for (size_t bit = 0; bit < ARRAY_SIZE(names); bit++) {
		if (access >> bit & 1 && names[bit]) {
			say(line, "%s%s", separator, names[bit]);
			separator = "|";
		}
	}
	if (!*separator)
		say(line, access & ACCESS_LOCAL_READ ? "local reads" : "nothing");
}

static void say_region(struct line *line, const struct pd *pd, uint32_t key)
{
	struct region *region = keys_find(pd->keys, key);

	if (!region || region->pd != pd)
		return;
	spin_lock(&region->lock);
	say(line, "; the %s is ", region->kind == REGION_MEMORY ? "region" : "window");
	say_range(line, region->length, region->iova, "key", load_relaxed(&region->key));
	say(line, ", and allows ");
	say_access(line, region->access);
	spin_unlock(&region->lock);
}

/* Says nothing, and returns false, if the key allows the access. */
static bool say_key_flaw(struct line *line, struct accessor who, const char *kind,
			 const struct ibv_sge *range, unsigned int access)
{
	struct cursor cursor;
	const char *cause =
		who.pd ? key_check(who, range->lkey, range->addr, range->length, access, &cursor)
		       : "its XRC SRQ is gone";

	if (!cause)
		return false;
	say_range(line, range->length, range->addr, kind, range->lkey);
	say(line, ", for ");
	say_access(line, access);
	say(line, ": %s", cause);
	if (who.pd)
		say_region(line, who.pd, range->lkey);
	return true;
}

/* If every key is good, the copy itself faulted. */
static void say_memory_flaw(struct line *line, struct accessor who, const char *kind,
			    const struct ibv_sge *ranges, uint32_t count, unsigned int access)
{
	for (uint32_t i = 0; i < count; i++)
		if (ranges[i].length && say_key_flaw(line, who, kind, &ranges[i], access))
			return;
	if (count)
		say_range(line, ranges->length, ranges->addr, kind, ranges->lkey);
	say(line, "%s: the key is good, but the memory has been unmapped or protected",
	    count > 1 ? ", or a later entry" : "");
}

static void say_packet(struct line *line, const struct packet *packet,
		       const struct envelope_view *envelope)
{
	struct addressing addressing;

	say(line, "%s (opcode 0x%02x) of %u bytes at PSN %#x",
	    packet->traits & IS_SEND	   ? "a SEND"
	    : packet->traits & IS_WRITE	   ? "a WRITE"
	    : packet->traits & IS_RESPONSE ? "a response"
					   : "a request",
	    packet->opcode, packet->payload_length, packet->psn);
	if (!envelope)
		return;
	envelope_read(envelope, &addressing);
	say(line, " from %s to %s", gid_text(&addressing.source).text,
	    gid_text(&addressing.destination).text);
}

static void say_invalidation(struct line *line, const struct pd *pd, uint32_t key)
{
	say(line, "key %#x cannot be invalidated: it is no type 2 window of this queue pair", key);
	say_region(line, pd, key);
}

static void say_bind(struct line *line, const struct qp *qp, const struct send_wqe *wqe)
{
	struct window_bind bind;
	const char *cause;

	memcpy(&bind, wqe->data, sizeof(bind));
	cause = window_bind_flaw(qp->created.pd, &bind);
	say(line, "window %#x to ", bind.window_key);
	say_range(line, bind.length, bind.address, "lkey", bind.region_key);
	say(line, ": %s", cause ? cause : "the window was in use");
	say_region(line, qp->created.pd, bind.region_key);
}

static void say_bad_length(struct line *line, const struct qp *qp, const struct send_wqe *wqe)
{
	if (work_is(wqe, WORK_EIGHT_BYTES))
		say(line, "it must be 8 bytes long");
	else if (qp->service == SERVICE_UD)
		say(line, "a datagram cannot be longer than the port's MTU of %u", qp->mtu);
	else
		say(line, "a message cannot be longer than 2 GiB");
}

/* On the default link, each host's first GID is 127.0.0.1, so a remote peer's looks like our own.
 */
static void say_nobody_answered(struct line *line, const struct qp *qp)
{
	struct port_info port;

	port_query(&port);
	say(line,
	    "The peer has never acknowledged anything: check its QPN and GID, that it is in RTR with this side's, and that the network carries path_mtu %u",
	    qp->mtu);
	if (!port.has_uplink)
		say(line, ". If it is on another host, run both sides with --iface NAME");
	else if (!qp->path.local)
		say(line, ". A firewall may be dropping UDP port %d: `uroce doctor` tests the path",
		    ROCE_UDP_PORT);
}

/* A drop since the last progress is the one thing that is known of this very queue pair. */
static void say_silence(struct line *line, const struct qp *qp)
{
	static const enum counter suspects[] = {COUNTER_NO_ROUTE, COUNTER_PEER_STALLED,
						COUNTER_BAD_ICRC, COUNTER_FAULT_LOST};
	const struct last_drop *drop = &qp->last_drop;
	bool dropped = drop->cause && drop->unacked_psn == qp->requester.unacked_psn;

	say(line, "it was not acknowledged, with retry_cnt %u and timeout %u. ",
	    qp->attributes.retry_cnt, qp->attributes.timeout);
	if (dropped && drop->cause == COUNTER_STALE_RESPONSE)
		say(line,
		    "The peer answered for PSN %#x instead: its rq_psn must equal this side's sq_psn, %#x",
		    drop->psn, qp->attributes.sq_psn);
	else if (dropped)
		say(line, "This side dropped the peer's answer at PSN %#x, as %s: %s", drop->psn,
		    counter_descriptions[drop->cause].name,
		    counter_descriptions[drop->cause].meaning);
	else if (qp->requester.unacked_psn == qp->attributes.sq_psn)
		say_nobody_answered(line, qp);
	else
		say(line,
		    "The peer answered before: it has ended, stopped or failed, or the network drops packets of path_mtu %u",
		    qp->mtu);
	for (size_t i = 0; i < ARRAY_SIZE(suspects); i++) {
		uint64_t value = load_relaxed(&qp->transport->counters.value[suspects[i]]);

		if (value)
			say(line, "; %s is %" PRIu64, counter_descriptions[suspects[i]].name,
			    value);
	}
}

static void say_send_cause(struct line *line, const struct qp *qp, const struct send_wqe *wqe,
			   enum ibv_wc_status status)
{
	bool writes = work_is(wqe, WORK_AWAITS_RESPONSE) && wqe->opcode != WR_ATOMIC_WRITE;
	bool send = work_kinds[wqe->opcode].completion == IBV_WC_SEND;

	switch (status) {
	case IBV_WC_LOC_LEN_ERR:
		say_bad_length(line, qp, wqe);
		break;
	case IBV_WC_LOC_PROT_ERR:
		say_memory_flaw(line, qp_accessor(qp), "lkey", (const struct ibv_sge *)wqe->data,
				wqe->sge_count,
				writes ? IBV_ACCESS_LOCAL_WRITE : ACCESS_LOCAL_READ);
		break;
	case IBV_WC_MW_BIND_ERR:
		if (wqe->opcode == IBV_WR_BIND_MW)
			say_bind(line, qp, wqe);
		else
			say_invalidation(line, qp->created.pd, wqe->invalidate_key);
		break;
	case IBV_WC_BAD_RESP_ERR:
		say(line,
		    "the peer's response has the wrong kind or length; both ends need one path_mtu, here %u",
		    qp->mtu);
		break;
	case IBV_WC_REM_INV_REQ_ERR:
		say(line, "the peer found it invalid; check there %s, and that path_mtu is %u",
		    send ? "the length of the receive"
			 : "qp_access_flags, max_dest_rd_atomic and an atomic's alignment",
		    qp->mtu);
		break;
	case IBV_WC_REM_ACCESS_ERR:
		say(line, "the peer refused ");
		if (send)
			say(line, "to invalidate key %#x", wqe->invalidate_key);
		else
			say_range(line, wqe->length, wqe->remote_address, "rkey", wqe->rkey);
		break;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		say(line, "the peer had no receive posted, and rnr_retry is %u",
		    qp->attributes.rnr_retry);
		break;
	case IBV_WC_RETRY_EXC_ERR:
		say_silence(line, qp);
		break;
	default:
		say(line, "the peer could not carry it out; check there the lkey of the receive");
	}
}

void explain_send_failure(struct qp *qp, enum ibv_wc_status status)
{
	const struct send_wqe *wqe = send_queue_at(&qp->send_queue, qp->requester.done);
	struct line line;

	if (!begin(&line, qp, true, "requester"))
		return;
	say(&line, "%s %#" PRIx64 " of %u bytes, at PSN %#x, fails with %s: ",
	    work_names[work_kinds[wqe->opcode].completion], wqe->wr_id, wqe->length,
	    psn_add(qp->requester.unacked_psn, 0), status_names[status]);
	say_send_cause(&line, qp, wqe, status);
	end(&line);
}

static bool begin_refusal(struct line *line, const struct qp *qp, const struct packet *packet)
{
	if (!begin(line, qp, qp->reliable || responder_gives_up_receive(qp), "responder"))
		return false;
	say(line, "refused ");
	say_packet(line, packet, NULL);
	say(line, ": ");
	return true;
}

void explain_invalid_request(struct qp *qp, const struct packet *packet, const char *cause)
{
	struct line line;

	if (!begin_refusal(&line, qp, packet))
		return;
	say(&line, "%s", cause);
	if (packet->traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		say(&line, "; it asks for ");
		say_range(&line, packet->traits & HAS_RETH ? packet->dma_length : sizeof(uint64_t),
			  packet->address, "rkey", packet->rkey);
	}
	say(&line, "; path_mtu is %u, and qp_access_flags allows ", qp->mtu);
	say_access(&line, qp->attributes.qp_access_flags);
	end(&line);
}

static unsigned int access_needed(const struct packet *packet)
{
	if (packet->traits & HAS_FETH)
		return (packet->flush_kind & FETH_PLACEMENT_MASK) * ACCESS_FLUSH_GLOBAL;
	if (packet->traits & HAS_ATOMIC_ETH)
		return IBV_ACCESS_REMOTE_ATOMIC;
	return packet->traits & HAS_PAYLOAD ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
}

/* Only the first packet of a WRITE names its memory. */
static struct ibv_sge range_asked(const struct responder *responder, const struct packet *packet)
{
	if (packet->traits & IS_WRITE)
		return (struct ibv_sge){responder->write_address, responder->write_length,
					responder->write_rkey};
	return (struct ibv_sge){packet->address,
				packet->traits & HAS_RETH ? packet->dma_length : sizeof(uint64_t),
				packet->rkey};
}

void explain_refused_access(struct qp *qp, const struct packet *packet)
{
	struct accessor who = responder_accessor(qp, qp->responder.srq_number);
	struct ibv_sge range;
	struct line line;

	if (!who.pd || !begin_refusal(&line, qp, packet))
		return;
	if (packet->traits & HAS_IETH) {
		say_invalidation(&line, who.pd, be32toh(packet->immediate));
	} else {
		range = range_asked(&qp->responder, packet);
		say_memory_flaw(&line, who, "rkey", &range, 1, access_needed(packet));
	}
	end(&line);
}

void explain_abandoned_read(struct qp *qp, const struct responder_resource *resource)
{
	struct ibv_sge range = {resource->value, resource->remaining, resource->rkey};
	struct line line;

	if (!begin(&line, qp, true, "responder"))
		return;
	say(&line, "gave up answering a READ at PSN %#x: ", resource->next_psn);
	say_memory_flaw(&line, responder_accessor(qp, resource->srq_number), "rkey", &range, 1,
			IBV_ACCESS_REMOTE_READ);
	end(&line);
}

void explain_receive_failure(struct qp *qp, const struct packet *packet, enum ibv_wc_status status)
{
	const struct receive_wqe *receive = qp->responder.receive;
	struct accessor who = responder_accessor(qp, qp->responder.srq_number);
	bool datagram = qp->service == SERVICE_UD;
	bool completes = status == IBV_WC_LOC_PROT_ERR || responder_gives_up_receive(qp);
	struct line line;

	if (!begin(&line, qp, completes, "responder"))
		return;
	if (qp->created.srq)
		who.pd = qp->created.srq->attributes.pd;
	say(&line, "receive %#" PRIx64 " of %u bytes, at PSN %#x, ", receive->wr_id,
	    receive->length, packet->psn);
	if (completes)
		say(&line, "fails with %s: ", status_names[status]);
	else
		say(&line, "stays posted, and a message is dropped as %s: ",
		    counter_descriptions[COUNTER_RECEIVE_TOO_SHORT].name);
	if (status == IBV_WC_REM_INV_REQ_ERR)
		say(&line, "the rest of its message was lost, or never sent");
	else if (status == IBV_WC_LOC_LEN_ERR)
		say(&line, "the message needs %s%" PRIu64 " bytes%s",
		    packet->traits & IS_LAST ? "" : "more than ",
		    (uint64_t)(datagram ? GRH_LENGTH : qp->responder.offset) +
			    packet->payload_length,
		    datagram ? ", with 40 for the GRH" : "");
	else
		say_memory_flaw(&line, who, "lkey", receive->sges, receive->sge_count,
				IBV_ACCESS_LOCAL_WRITE);
	end(&line);
}

static void say_drop(struct line *line, const struct packet *packet,
		     const struct envelope_view *envelope, enum counter cause)
{
	say(line, "dropped ");
	say_packet(line, packet, envelope);
	say(line, ", as %s: %s", counter_descriptions[cause].name,
	    counter_descriptions[cause].meaning);
}

void explain_drop(struct qp *qp, const struct packet *packet, const struct envelope_view *envelope,
		  enum counter cause)
{
	bool response = packet->traits & IS_RESPONSE;
	struct line line;

	/* A repeated ACK is in order: it tells nothing about a silence that follows. */
	if (response && psn_diff(packet->psn, qp->requester.unacked_psn) != -1)
		qp->last_drop = (struct last_drop){qp->requester.unacked_psn, packet->psn, cause};
	if (!begin(&line, qp, false, response ? "requester" : "responder"))
		return;
	say_drop(&line, packet, envelope, cause);
	if (cause == COUNTER_BAD_STATE)
		say(&line, "; it is in %s", qp_state_name(qp->attributes.qp_state));
	else if (cause == COUNTER_BAD_QKEY)
		say(&line, "; it has qkey %#x, and the datagram %#x", qp->attributes.qkey,
		    packet->qkey);
	else if (qp->service != SERVICE_UD)
		say(&line, "; it expects PSN %#x",
		    psn_add(response ? qp->requester.unacked_psn : qp->responder.expected_psn, 0));
	end(&line);
}

void explain_stray(struct transport *transport, const struct packet *packet,
		   const struct envelope_view *envelope, enum counter cause)
{
	struct line line;

	if (!admit(&line, transport, LOG_LEVEL_DEBUG))
		return;
	say(&line, "for qp %#x: ", packet->qpn);
	say_drop(&line, packet, envelope, cause);
	end(&line);
}
