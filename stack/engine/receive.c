/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/receive.h"

#include "stack/engine/engine.h"
#include "stack/host/backlog.h"
#include "stack/host/direct_blocks.h"
#include "stack/host/gsi.h"
#include "stack/host/multicast.h"
#include "stack/net/port.h"
#include "stack/transport/congestion.h"
#include "stack/transport/explain.h"
#include "stack/transport/express.h"
#include "stack/transport/run.h"
#include "stack/transport/single_copy.h"

/*
 * Looking at a ring takes its next cache line from the sender, who must then fetch it back. So
 * while the sender is in a run of posts (FRAME_IN_RUN), the ring is left alone for this many looks.
 */
#define LOOKS_SKIPPED_IN_RUN 32
#define QPS_IN_CACHE 256
/* A port shortens its bursts of long frames. */
#define BULK_FRAMES (LINK_BURST / 4)

static bool drop(struct engine *engine, enum counter cause)
{
	engine_count(engine, cause);
	return true;
}

/* `envelope` is NULL for a bare packet. */
static COLD bool drop_packet(struct engine *engine, const struct packet *packet,
			     const struct envelope_view *envelope, enum counter cause)
{
	explain_stray(&engine->transport, packet, envelope, cause);
	return drop(engine, cause);
}

/* A bare frame is recorded as it would have looked on a wire. */
static COLD void capture_bare(struct engine *engine, const struct qp *qp, const struct frame *frame)
{
	struct envelope envelope;
	uint32_t length;

	envelope_reverse(&envelope, &qp->path.envelope);
	length = envelope.length + frame->length + ICRC_LENGTH;
	if (length > sizeof(engine->scratch))
		return;
	memcpy(engine->scratch + envelope.length, frame->data, frame->length);
	envelope_seal(&envelope, engine->scratch, frame->length);
	engine->host.monitor->capture(NULL, engine->scratch, length, false);
}

/* With no addresses to compare, the source is the process at the far end of the ring. */
static ALWAYS_INLINE bool is_from_peer(const struct qp *qp, const struct link_rx *link)
{
	return qp->path.local &&
	       container_of(qp->egress, struct peer, egress)->process == link->peer;
}

static NOINLINE bool parse_bare(struct engine *engine, const struct link_rx *link,
				const struct frame *frame)
{
	struct packet packet;
	enum counter cause;
	struct qp *qp;

	if (unlikely(!packet_parse(&packet, frame->data, frame->length, &cause)))
		return drop(engine, cause);
	qp = engine_find_qp(engine, packet.qpn);
	if (unlikely(!qp))
		return drop_packet(engine, &packet, NULL, COUNTER_BAD_QPN);
	if (unlikely(!qp->egress))
		return drop_packet(engine, &packet, NULL, COUNTER_BAD_STATE);
	if (unlikely(!is_from_peer(qp, link)))
		return drop_packet(engine, &packet, NULL, COUNTER_BAD_SOURCE);
	if (unlikely(engine->host.capture_id))
		capture_bare(engine, qp, frame);
	qp_receive(qp, &packet, NULL);
	return true;
}

/* Returns how many frames it took, and 0 to decline. */
static ALWAYS_INLINE unsigned int try_run(struct qp *qp, const uint8_t *bth,
					  const struct envelope_view *envelope,
					  const struct frame *frames, unsigned int count)
{
	return run_is_likely(bth, count)
		       ? express_receive_run(&(struct frame_run){
				 .qp = qp, .frames = frames, .count = count, .envelope = envelope})
		       : 0;
}

static ALWAYS_INLINE unsigned int receive_bare(struct engine *engine, const struct link_rx *link,
					       const struct frame *frame, unsigned int count)
{
	struct qp *qp = likely(frame->length >= sizeof(struct bth) && !engine->host.capture_id)
				? engine_find_qp(engine, packet_peek_qpn(frame->data))
				: NULL;

	if (unlikely(!qp || !qp->egress || !is_from_peer(qp, link)))
		return parse_bare(engine, link, frame);
	return try_run(qp, frame->data, NULL, frame, count)
		       ?: likely(express_receive(qp, frame->data, frame->length)) ||
				  parse_bare(engine, link, frame);
}

/* The general path takes them, each with a BTH in place of the end of the one before. */
static COLD bool receive_one_by_one(struct engine *engine, const struct link_rx *link,
				    const struct frame *frame, struct qp *qp,
				    const struct referred_run *run)
{
	uint8_t *bytes = link->fetcher->fetch_aside(link->fetcher, frame, run->length);
	struct packet packet = {.opcode = run->opcode, .qpn = qp->qpn, .psn = run->psn_word};

	if (!bytes) {
		qp->requester.loss_excused |= run->opcode == OP_READ_RESPONSE_MIDDLE;
		return drop(engine, COUNTER_FETCH_FAILED);
	}
	for (uint32_t at = 0; at < run->length; at += qp->mtu, packet.psn++) {
		uint32_t length = MIN(run->length - at, qp->mtu);

		packet.ack_request = at + length == run->length && run->psn_word & BTH_ACK_REQUEST;
		packet_build_bth(&packet, bytes + at);
		parse_bare(engine, link,
			   &(struct frame){bytes + at, sizeof(struct bth) + length, FRAME_BARE});
	}
	return true;
}

/* See transport/single_copy.h. */
static NOINLINE bool receive_referred(struct engine *engine, const struct link_rx *link,
				      const struct frame *frame)
{
	int32_t length = link->fetcher ? link->fetcher->measure(link->fetcher, frame) : -1;
	struct run_packet packet;
	struct referred_run run;
	uint8_t *target;
	struct qp *qp;

	if (unlikely(length <= 0))
		return !length || drop(engine, COUNTER_BAD_LENGTH);
	if (unlikely(!predict_bth(&packet, frame->data, frame->length)))
		return drop(engine, COUNTER_BAD_OPCODE);
	qp = engine_find_qp(engine, packet_peek_qpn(frame->data));
	if (unlikely(!qp || !qp->egress))
		return drop(engine, qp ? COUNTER_BAD_STATE : COUNTER_BAD_QPN);
	if (unlikely(!is_from_peer(qp, link) || !qp->mtu))
		return drop(engine, COUNTER_BAD_SOURCE);
	run = (struct referred_run){packet.opcode, packet.psn_word, length};
	target = engine->host.capture_id ? NULL : single_copy_find_target(qp, &run);
	if (unlikely(!target || !link->fetcher->fetch(link->fetcher, frame, target, length)))
		return receive_one_by_one(engine, link, frame, qp, &run);
	single_copy_advance(qp, &run);
	return true;
}

/* A guest's frame for the port. The guest could still change it, so the copy is what is checked. */
static bool send_outbound(struct engine *engine, const struct link_rx *link,
			  const struct frame *frame)
{
	struct link_tx *uplink = engine->host.peers.uplink.raw;
	struct envelope_view envelope;
	enum counter cause;
	uint8_t *copy;

	if (!engine->outbound_policy ||
	    !envelope_open(&envelope, frame->data, frame->length, &cause))
		return drop(engine, COUNTER_OUTBOUND_REFUSED);
	copy = peer_forward(&engine->host.peers.uplink, frame, FRAME_STEERED);
	if (!copy)
		return false;
	if (!envelope_open(&envelope, copy, frame->length, &cause) ||
	    !engine->outbound_policy->admits(copy, frame->length)) {
		uplink->ops->cancel(uplink);
		return drop(engine, COUNTER_OUTBOUND_REFUSED);
	}
	if (unlikely(engine->host.capture_id))
		engine->host.monitor->capture(link, copy, frame->length, true);
	return true;
}

static bool is_for_us(const struct envelope_view *envelope)
{
	struct addressing addressing;

	envelope_read(envelope, &addressing);
	return port_owns(&addressing.destination);
}

/* Forwards a frame to the engine that has leased its QPN, which checks the ICRC. */
static bool hand_over(struct engine *engine, const struct frame *frame, uint32_t qpn)
{
	struct peer *peer = peers_find(&engine->host, qpn);

	if (!peer || !peer_is_connected(peer))
		return drop(engine, COUNTER_BAD_QPN);
	engine->handed_over++;
	return backlog_forward(peer, frame) || drop(engine, COUNTER_FORWARD_FULL);
}

/* A packet whose ICRC has not been found good: a datagram, a stray, or another engine's. */
static bool receive_unchecked(struct engine *engine, const struct frame *frame,
			      const struct envelope_view *envelope, const struct packet *packet)
{
	struct qp *qp = engine_find_qp(engine, packet->qpn);
	bool special = packet->qpn == QPN_GSI || packet->qpn == QPN_MULTICAST;
	struct engine *owner = engine->mode == ENGINE_PINNED ? steering_owner(packet->qpn) : NULL;
	bool may_steer =
		!(frame->flags & FRAME_STEERED) && (packet->opcode & SERVICE_MASK) != SERVICE_UD;

	if (packet->qpn != QPN_MULTICAST && !is_for_us(envelope))
		return drop_packet(engine, packet, envelope, COUNTER_BAD_DESTINATION);
	if (owner && owner != engine)
		return !(may_steer && steering_wants(engine, packet->qpn, envelope)) &&
		       hand_over(engine, frame, owner->host.leases.home_qpn);
	if (!special && !owner && !(frame->flags & FRAME_STEERED) &&
	    !leases_include(&engine->host.leases, packet->qpn))
		return !direct_is_our_task(packet->qpn) || hand_over(engine, frame, packet->qpn);
	if (!envelope_icrc_matches(envelope))
		return drop_packet(engine, packet, envelope, COUNTER_BAD_ICRC);
	if (packet->qpn == QPN_MULTICAST)
		multicast_receive(&engine->host, frame, envelope, packet);
	else if (special)
		gsi_receive(&engine->host, frame, envelope, packet);
	else if (qp)
		qp_receive(qp, packet, envelope);
	else
		drop_packet(engine, packet, envelope, COUNTER_BAD_QPN);
	return true;
}

/* `qp` is the connected queue pair that the frame names, whose ICRC is good; or NULL. */
static NOINLINE bool parse_whole(struct engine *engine, const struct frame *frame,
				 const struct envelope_view *envelope, struct qp *qp)
{
	struct packet packet;
	enum counter cause;

	if (unlikely(!packet_parse(&packet, envelope->transport, envelope->transport_length,
				   &cause)))
		return drop(engine,
			    qp || envelope_icrc_matches(envelope) ? cause : COUNTER_BAD_ICRC);
	if (!qp)
		return receive_unchecked(engine, frame, envelope, &packet);
	qp_receive(qp, &packet, envelope);
	return true;
}

/* Slowing the sender of a bare acknowledgement would relieve nothing. */
static COLD void note_backlog(struct qp *qp, const struct envelope_view *envelope)
{
	if (envelope->transport_length > sizeof(struct bth) + sizeof(uint32_t) &&
	    *envelope->transport != OPCODE_CNP)
		congestion_on_backlog(qp);
}

static NOINLINE unsigned int receive_whole(struct engine *engine, const struct link_rx *link,
					   const struct frame *frame, unsigned int count)
{
	struct envelope_view envelope;
	enum counter cause;
	unsigned int taken;
	struct qp *qp;

	if (unlikely(frame->flags == (FRAME_OUTBOUND | FRAME_STEERED)))
		return send_outbound(engine, link, frame);
	if (unlikely(frame->length > FRAME_MAX))
		return drop(engine, COUNTER_BAD_LENGTH);
	if (unlikely(!envelope_open_summed(&envelope, frame->data, frame->length,
					   frame->flags & FRAME_SUMMED, &cause)))
		return drop(engine, cause);
	qp = engine_find_qp(engine, packet_peek_qpn(envelope.transport));
	if (unlikely(!qp || qp->service == SERVICE_UD))
		return parse_whole(engine, frame, &envelope, NULL);
	if (unlikely(!express_admits(qp, &envelope)))
		return parse_whole(engine, frame, &envelope,
				   envelope_icrc_matches(&envelope) ? qp : NULL);
	if (unlikely(frame->flags & FRAME_CONGESTED))
		note_backlog(qp, &envelope);
	taken = try_run(qp, envelope.transport, &envelope, frame, count);
	if (taken)
		return taken;
	if (unlikely(!envelope_icrc_matches(&envelope)))
		return parse_whole(engine, frame, &envelope, NULL);
	return likely(express_receive(qp, envelope.transport, envelope.transport_length)) ||
	       parse_whole(engine, frame, &envelope, qp);
}

/* A frame that is left in the port comes again, and is recorded only the first time. */
static COLD bool receive_captured(struct engine *engine, struct link_rx *link,
				  const struct frame *frame)
{
	if (frame->flags != (FRAME_OUTBOUND | FRAME_STEERED) && !link->oldest_is_captured)
		engine->host.monitor->capture(link, frame->data, frame->length, false);
	link->oldest_is_captured = !receive_whole(engine, link, frame, 1);
	return !link->oldest_is_captured;
}

static NOINLINE unsigned int receive_split(struct engine *engine, struct link_rx *link,
					   const struct frame *frame, unsigned int count)
{
	struct qp *qp = engine_find_qp(engine, packet_peek_qpn(frame->data));
	struct envelope_view envelope = *link->envelope;

	if (unlikely(!qp || qp->service == SERVICE_UD || engine->host.capture_id)) {
		struct frame whole = link->join(link, frame);

		return engine->host.capture_id ? receive_captured(engine, link, &whole)
					       : receive_whole(engine, link, &whole, 1);
	}
	envelope.transport = frame->data;
	envelope.transport_length = frame->length;
	if (unlikely(!express_admits(qp, &envelope)))
		return parse_whole(engine, frame, &envelope, qp);
	return try_run(qp, frame->data, NULL, frame, count)
		       ?: likely(express_receive(qp, frame->data, frame->length)) ||
				  parse_whole(engine, frame, &envelope, qp);
}

/* Each function above returns how many frames it took: 0 leaves them in the link, for a later try.
 */
static ALWAYS_INLINE unsigned int receive_some(struct engine *engine, struct link_rx *link,
					       const struct frame *frames, unsigned int count)
{
	if (frames->flags & FRAME_BARE)
		return receive_bare(engine, link, frames, count);
	if (frames->flags & (FRAME_SPLIT | FRAME_REFERS))
		return frames->flags & FRAME_SPLIT ? receive_split(engine, link, frames, count)
						   : receive_referred(engine, link, frames);
	return unlikely(engine->host.capture_id) ? receive_captured(engine, link, frames)
						 : receive_whole(engine, link, frames, count);
}

/* For an untagged IPv4 frame, or one with no envelope. For any other it is a harmless guess. */
static NOINLINE void prefetch_queue_pairs(const struct engine *engine, const struct frame *frames,
					  unsigned int count)
{
	uint32_t last_qpn = 0;

	for (const struct frame *frame = frames; frame != frames + count; frame++) {
		size_t at = frame->flags & (FRAME_BARE | FRAME_SPLIT)
				    ? 0
				    : ETH_HLEN + ip_and_udp_length(false);
		uint32_t qpn = frame->length >= at + sizeof(struct bth)
				       ? packet_peek_qpn(frame->data + at)
				       : last_qpn;
		const struct qp *qp = qpn == last_qpn ? NULL : engine_find_qp(engine, qpn);

		last_qpn = qpn;
		if (qp && frame->data[at] == OP_ACKNOWLEDGE)
			qp_prefetch_requester(qp);
		else if (qp)
			qp_prefetch_responder(qp);
	}
}

static ALWAYS_INLINE bool more_waits(const struct link_rx *link, unsigned int count)
{
	return count >= BULK_FRAMES || (count && link->has_more);
}

static unsigned int take_burst(struct engine *engine, struct link_rx *link)
{
	struct frame frames[LINK_BURST];
	unsigned int count = link->ops->receive(link, frames, LINK_BURST);
	unsigned int done = 0;
	unsigned int taken;

	if (!count)
		return 0;
	guard_before_frames(engine->transport.now_ns);
	if (count > 1 && unlikely(engine->host.leases.qp_count > QPS_IN_CACHE))
		prefetch_queue_pairs(engine, frames, count);
	engine->transport.shown_acks = link->shown_acks;
	while (done < count && (taken = receive_some(engine, link, frames + done, count - done)))
		done += taken;
	engine->transport.shown_acks = NULL;
	engine->transport.input_waits |= more_waits(link, count);
	if (unlikely(frames[count - 1].flags & FRAME_IN_RUN) && count < LINK_BURST)
		link->looks_to_skip = LOOKS_SKIPPED_IN_RUN;
	link->ops->release(link, done);
	return count;
}

/* An ACK costs such a link as much as a long train does, so one should cover all that waits. */
static NOINLINE unsigned int take_more(struct engine *engine, struct link_rx *link,
				       unsigned int total)
{
	unsigned int count;

	do
		total += count = take_burst(engine, link);
	while (more_waits(link, count) && total < link->frames_per_ack);
	return total;
}

unsigned int engine_receive(struct engine *engine, struct link_rx *link)
{
	unsigned int count = take_burst(engine, link);

	return count < link->frames_per_ack && unlikely(more_waits(link, count))
		       ? take_more(engine, link, count)
		       : count;
}
