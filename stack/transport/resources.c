/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/resources.h"

#include <stdlib.h>

#include "stack/base/allocation.h"
#include "stack/transport/ack.h"
#include "stack/transport/burst.h"
#include "stack/transport/checks.h"
#include "stack/transport/congestion.h"
#include "stack/transport/emit.h"
#include "stack/transport/explain.h"
#include "stack/transport/lateness.h"
#include "stack/transport/responder.h"
#include "stack/transport/scheduler.h"
#include "stack/transport/selective.h"
#include "stack/transport/shown_ack.h"
#include "stack/transport/single_copy.h"

/* The gap is about half of the shortest timeout. */
#define REFUSAL_GAP_MS 16
#define REFUSALS_MAX 3

bool responder_owes_responses(const struct qp *qp)
{
	return qp->responder.resources_pending ||
	       (unlikely(qp->selective) && reorder_first(&qp->selective->rereads));
}

void responder_resume(struct qp *qp)
{
	const struct responder *responder = &qp->responder;

	if (responder_owes_responses(qp) || (responder->syndrome && !responder->ack_held))
		responder_schedule(qp);
}

/* The table would be a third of a queue pair's size, and most never receive a READ. */
bool resources_allocate(struct qp *qp)
{
	qp->responder.resources = round_calloc(LIMIT_READS, sizeof(struct responder_resource));
	return qp->responder.resources;
}

/* All LIMIT_READS entries serve, unless max_dest_rd_atomic is 0. Cards often allow more too. */
bool resources_have_room(const struct qp *qp)
{
	return qp->attributes.max_dest_rd_atomic &&
	       !(qp->responder.resources_unsent >> qp->responder.resources_used % LIMIT_READS & 1);
}

void resources_add(struct qp *qp, const struct packet *request, uint32_t length, uint64_t value)
{
	struct responder *responder = &qp->responder;
	unsigned int place = responder->resources_used++ % LIMIT_READS;

	responder->resources[place] = (struct responder_resource){
		.value = value,
		.asked_ns = qp->transport->now_ns,
		.rkey = request->rkey,
		.remaining = length,
		.first_psn = request->psn,
		.packets = packets_for(qp, length),
		.next_psn = request->psn,
		.msn = ++responder->msn,
		.srq_number = responder->srq_number,
		.atomic = request->traits & HAS_ATOMIC_ETH,
	};
	responder->resources_pending |= 1U << place;
	responder->resources_unsent |= 1U << place;
	responder->expected_psn = psn_add(request->psn, responder->resources[place].packets);
	responder->syndrome = 0; /* the response acknowledges all before it */
	shown_promise_write(qp);
	responder_schedule(qp);
}

static bool is_read(const struct packet *request)
{
	return (request->opcode & OP_MASK) == OP_READ_REQUEST;
}

/* The resource that a duplicate asks for, in whole or in part; or NULL. */
static struct responder_resource *find_resource(struct qp *qp, const struct packet *request)
{
	struct responder *responder = &qp->responder;
	bool read = is_read(request);

	for (unsigned int age = 1; age <= LIMIT_READS && responder->resources; age++) {
		struct responder_resource *resource =
			&responder->resources[(responder->resources_used - age) % LIMIT_READS];
		uint32_t index = psn_add(request->psn, -resource->first_psn);

		if (index >= resource->packets)
			continue;
		if (resource->atomic != !!(request->traits & HAS_ATOMIC_ETH) ||
		    packets_for(qp, read ? request->dma_length : 0) > resource->packets - index ||
		    (read && !qp_allows(qp, IBV_ACCESS_REMOTE_READ)))
			return NULL;
		return resource;
	}
	return NULL;
}

/* An atomic gets its first result again. A READ reads again, and may ask for just a part. */
static void rewind_resource(struct responder_resource *resource, const struct packet *request)
{
	resource->remaining = 0;
	if (is_read(request)) {
		resource->value = request->address;
		resource->rkey = request->rkey;
		resource->remaining = request->dma_length;
	}
	resource->next_psn = request->psn;
	resource->started = false;
	resource->replayed = true;
}

/* Under selective repeat, a duplicate must not disturb the rest of a response that is under way. */
static bool replay_selectively(struct qp *qp, const struct packet *request,
			       const struct responder_resource *resource, bool pending)
{
	if (pending &&
	    psn_add(request->psn, -resource->next_psn) < packets_for(qp, resource->remaining))
		return true;
	return is_read(request) && request->dma_length <= qp->mtu && (pending || qp->selective) &&
	       selective_prepare(qp) &&
	       reorder_put(&qp->selective->rereads, request, qp->transport->now_ns);
}

void resources_replay(struct qp *qp, const struct packet *request)
{
	struct responder *responder = &qp->responder;
	struct responder_resource *resource = find_resource(qp, request);
	unsigned int bit;

	if (!resource || (is_read(request) && request->dma_length > qp->mtu &&
			  lateness_explains_duplicate(qp, resource->asked_ns)))
		return;
	bit = 1U << (resource - responder->resources);
	if (!qp->selective_agreed ||
	    !replay_selectively(qp, request, resource, responder->resources_pending & bit)) {
		rewind_resource(resource, request);
		resource->asked_ns = qp->transport->now_ns;
		responder->resources_pending |= bit;
	}
	shown_promise_write(qp);
	responder_schedule(qp);
}

static ALWAYS_INLINE bool read_memory(struct qp *qp, const struct responder_resource *resource,
				      uint8_t *payload, uint32_t length)
{
	struct accessor who = responder_accessor(qp, resource->srq_number);
	struct cursor cursor;

	return who.pd &&
	       key_resolve(who, resource->rkey, resource->value, resource->remaining,
			   IBV_ACCESS_REMOTE_READ, &cursor) &&
	       cursor_transfer(&cursor, emit_transfer(qp, resource->packets), payload, length);
}

/* A requester that has its response stops asking. Duplicates that lay in one queue count once. */
static bool is_surely_awaited(const struct transport *transport,
			      struct responder_resource *resource)
{
	uint32_t now = (uint32_t)(transport->now_ns / MILLISECOND);

	if (resource->refusals &&
	    (transport->input_waits || now - resource->refused_at < REFUSAL_GAP_MS))
		return false;
	resource->refused_at = now;
	return ++resource->refusals >= REFUSALS_MAX;
}

/*
 * The key was good when the READ arrived, but it or the memory has gone since. That is no error if
 * the response has left once already: the duplicate may be a needless probe, or the network's, and
 * the owner of a READ that has completed is free to take its memory back.
 */
static COLD void abandon_read(struct qp *qp, struct responder_resource *resource, bool answered)
{
	emit_cancel(qp);
	if (answered && !is_surely_awaited(qp->transport, resource)) {
		resource->remaining = 0;
		return;
	}
	explain_abandoned_read(qp, resource);
	qp_count(qp, COUNTER_ACCESS_REFUSED);
	qp->responder.resources_pending = 0;
	qp->responder.expected_psn = resource->next_psn;
	ack_refuse(qp, SYNDROME_NAK_ACCESS, qp->attributes.qp_state != IBV_QPS_ERR);
}

static ALWAYS_INLINE struct packet next_response(const struct qp *qp,
						 const struct responder_resource *resource)
{
	static const uint8_t operations[] = {OP_READ_RESPONSE_MIDDLE, OP_READ_RESPONSE_LAST,
					     OP_READ_RESPONSE_FIRST, OP_READ_RESPONSE_ONLY};
	bool last = resource->remaining <= qp->mtu;

	return (struct packet){
		.opcode = qp->service |
			  (resource->atomic ? OP_ATOMIC_ACKNOWLEDGE
					    : operations[!resource->started * 2 + last]),
		.payload_length = MIN(resource->remaining, qp->mtu),
		.qpn = qp->attributes.dest_qp_num,
		.psn = resource->next_psn,
		.syndrome = SYNDROME_ACK_NO_CREDITS,
		.msn = resource->msn,
		.swap_add = resource->value,
	};
}

static ALWAYS_INLINE void pass_responses(struct responder_resource *resource, uint32_t packets,
					 uint32_t bytes)
{
	resource->started = true;
	resource->next_psn = psn_add(resource->next_psn, packets);
	resource->value += bytes;
	resource->remaining -= bytes;
}

/* The express path for a READ's responses. Returns how many have left, and 0 to decline. */
static unsigned int send_response_burst(struct qp *qp, struct responder_resource *resource,
					int32_t budget)
{
	const uint32_t most = MIN(budget, BURST_PACKETS);
	struct responder_resource rest = *resource;
	struct burst_plan plan;
	uint8_t *payload;
	unsigned int sent;

	if (!rest.remaining || rest.replayed || qp->service != SERVICE_RC ||
	    !key_locate(qp->created.pd, rest.rkey, rest.value, rest.remaining,
			IBV_ACCESS_REMOTE_READ, &payload))
		return 0;
	plan_begin(&plan, qp);
	plan.message_packets = rest.packets;
	while (rest.remaining && plan.count < most) {
		uint32_t middles =
			rest.started ? MIN(packets_for(qp, rest.remaining) - 1, most - plan.count)
				     : 0;
		struct packet packet = next_response(qp, &rest);
		uint32_t bytes = middles * qp->mtu ?: packet.payload_length;

		if (middles)
			plan_middles(&plan, qp, OP_READ_RESPONSE_MIDDLE, rest.next_psn, payload,
				     middles);
		else
			plan_packet(&plan, plan.count++, &packet, payload);
		pass_responses(&rest, MAX(middles, 1), bytes);
		payload += bytes;
	}
	sent = burst_send(qp, &plan);
	if (sent)
		pass_responses(resource, sent, MIN(sent * qp->mtu, resource->remaining));
	return sent;
}

/* Sends the next packet of a response. `answered`: it is a repeat. False if the link is full. */
static NOINLINE bool send_response(struct qp *qp, struct responder_resource *resource,
				   bool answered)
{
	struct packet packet = next_response(qp, resource);
	struct emission emission;
	uint8_t *payload;

	packet.selective = resource->replayed && selective_offer(qp);
	payload = emit_begin(&emission, qp, &qp->path, &packet);
	if (unlikely(!payload))
		return false;
	if (packet.payload_length &&
	    unlikely(!read_memory(qp, resource, payload, packet.payload_length))) {
		abandon_read(qp, resource, answered);
		return true;
	}
	emit_end(&emission, qp);
	pass_responses(resource, 1, packet.payload_length);
	congestion_on_sent(qp, packet.payload_length);
	return true;
}

/* Sends the one response that a request in `rereads` asks for again. False if the link is full. */
static NOINLINE bool send_reread(struct qp *qp, const struct packet *request)
{
	struct responder_resource *whole = find_resource(qp, request);

	if (whole) {
		struct responder_resource part = *whole;

		rewind_resource(&part, request);
		if (!send_response(qp, &part, true))
			return false;
		whole->refusals = part.refusals;
		whole->refused_at = part.refused_at;
	}
	reorder_take(&qp->selective->rereads, request->psn);
	return true;
}

static ALWAYS_INLINE bool send_acknowledgement(struct qp *qp)
{
	struct responder *responder = &qp->responder;
	bool ack = (responder->syndrome & SYNDROME_KIND_MASK) == SYNDROME_ACK;
	struct packet packet = {
		.opcode = qp->service | OP_ACKNOWLEDGE,
		.qpn = qp->attributes.dest_qp_num,
		.psn = responder->expected_psn - ack,
		.selective = responder->syndrome == SYNDROME_NAK_SEQUENCE && selective_offer(qp),
		.syndrome = responder->syndrome,
		.msn = responder->msn,
	};
	struct emission emission;

	if (unlikely(!emit_begin(&emission, qp, &qp->path, &packet)))
		return false;
	emit_end(&emission, qp);
	return true;
}

static unsigned int oldest_pending(const struct responder *responder)
{
	unsigned int oldest = responder->resources_used % LIMIT_READS;
	uint32_t twice = (uint32_t)responder->resources_pending << LIMIT_READS |
			 responder->resources_pending;

	return (oldest + __builtin_ctz(twice >> oldest)) % LIMIT_READS;
}

/* Returns how many packets have left: 0 if the link is full. */
static ALWAYS_INLINE int32_t send_oldest_responses(struct qp *qp, int32_t budget)
{
	struct responder *responder = &qp->responder;
	unsigned int place = oldest_pending(responder);
	struct responder_resource *resource = &responder->resources[place];
	uint32_t psn = resource->next_psn;
	enum referral referral =
		single_copy_is_wanted(qp) ? single_copy_respond(qp, resource) : REFERRAL_DECLINED;
	int32_t sent;

	if (unlikely(referral == REFERRAL_SENT || referral == REFERRAL_LINK_FULL))
		return MIN(psn_diff(resource->next_psn, psn), budget);
	sent = referral == REFERRAL_DECLINED ? (int32_t)send_response_burst(qp, resource, budget)
					     : 0;
	if (!sent)
		sent = send_response(qp, resource, !(responder->resources_unsent >> place & 1));
	if (sent && !resource->remaining) {
		responder->resources_pending &= ~(1U << place);
		responder->resources_unsent &= ~(1U << place);
	}
	return sent;
}

static NOINLINE enum turn send_all_owed(struct qp *qp, int32_t budget)
{
	struct responder *responder = &qp->responder;
	const struct selective *selective = qp->selective;
	const struct packet *reread;

	for (bool first = true; (reread = selective ? reorder_first(&selective->rereads) : NULL) ||
				responder->resources_pending;
	     first = false) {
		int32_t sent;

		if (first)
			budget = congestion_allowance(qp, budget);
		if (!budget)
			return first ? TURN_DONE : TURN_MORE;
		sent = reread ? send_reread(qp, reread) : send_oldest_responses(qp, budget);
		if (!sent)
			return TURN_LINK_FULL;
		budget -= sent;
	}
	if (responder->syndrome && !(selective && selective->gap_open ? selective_send_report(qp)
								      : send_acknowledgement(qp)))
		return TURN_LINK_FULL;
	responder->syndrome = 0;
	return TURN_DONE;
}

enum turn responder_take_turn(struct qp *qp, int32_t budget)
{
	struct responder *responder = &qp->responder;

	if (responder->resources_pending || unlikely(qp->selective))
		return send_all_owed(qp, budget);
	if (responder->syndrome && !send_acknowledgement(qp))
		return TURN_LINK_FULL;
	responder->syndrome = 0;
	return TURN_DONE;
}
