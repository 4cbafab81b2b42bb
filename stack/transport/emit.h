/* SPDX-License-Identifier: BSD-3-Clause */
/* Building one packet in a link's own memory. */
#pragma once

#include "stack/transport/qp.h"

#define STREAMING_PACKETS 4

struct emission {
	const struct path *path; /* NULL for a bare frame */
	uint8_t *frame;
	uint32_t packet_length;
};

static ALWAYS_INLINE uint8_t *emit_frame(struct emission *emission, struct qp *qp,
					 const struct path *path, const struct packet *packet,
					 uint32_t flags, bool bare)
{
	struct link_tx *link = qp->egress->link;
	uint32_t before = bare ? 0 : path->envelope.length;
	uint32_t after = bare ? 0 : ICRC_LENGTH;

	emission->path = bare ? NULL : path;
	emission->packet_length = packet_length(packet);
	emission->frame = link->ops->reserve(link, before + emission->packet_length + after, flags);
	return likely(emission->frame) ? packet_build(packet, emission->frame + before) : NULL;
}

static ALWAYS_INLINE uint32_t connected_flags(const struct qp *qp, bool bare)
{
	return FRAME_STEERED | (qp->reliable ? FRAME_RELIABLE : 0) |
	       (bare ? FRAME_BARE | qp->transport->frame_hints : 0);
}

/*
 * Returns where the payload goes, or NULL if the link is full. A datagram needs its envelope, which
 * the receiver hands over as the GRH.
 */
static ALWAYS_INLINE uint8_t *emit_begin(struct emission *emission, struct qp *qp,
					 const struct path *path, const struct packet *packet)
{
	uint32_t flags = qp->service == SERVICE_UD
				 ? FRAME_STEERED
				 : connected_flags(qp, qp->egress->link->takes_bare);

	return emit_frame(emission, qp, path, packet, flags, flags & FRAME_BARE);
}

/* The same, for a caller that knows whether the link takes bare frames. */
static ALWAYS_INLINE uint8_t *emit_begin_connected(struct emission *emission, struct qp *qp,
						   const struct packet *packet, bool bare)
{
	return emit_frame(emission, qp, &qp->path, packet, connected_flags(qp, bare), bare);
}

static ALWAYS_INLINE void emit_end(const struct emission *emission, struct qp *qp)
{
	if (emission->path) {
		envelope_seal(&emission->path->envelope, emission->frame, emission->packet_length);
		path_address_frame(emission->path, emission->frame);
	}
	qp->egress->flush_ns = 0;
	qp_count(qp, COUNTER_SENT_PACKETS);
	count_many(&qp->transport->counters, COUNTER_SENT_BYTES, emission->packet_length);
}

/* Non-temporal stores spare the cache but add latency, so only long messages are copied with them.
 */
static inline enum transfer_kind emit_transfer(const struct qp *qp, uint32_t message_packets)
{
	return message_packets >= STREAMING_PACKETS && qp->egress->link->wants_streaming
		       ? TRANSFER_READ_STREAMING
		       : TRANSFER_READ;
}

static inline void emit_cancel(struct qp *qp)
{
	qp->egress->link->ops->cancel(qp->egress->link);
}
