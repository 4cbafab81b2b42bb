/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/burst.h"

#include "stack/transport/congestion.h"
#include "stack/transport/emit.h"
#include "stack/wire/icrc.h"

/* Frames that have been reserved together. */
struct filling_frames {
	const struct envelope *envelope;
	const struct planned_packet *packets;
	const uint32_t *lengths;
	uint8_t *const *frames;
	unsigned int count;
	volatile unsigned int filled; /* it outlasts a fault */
};

/* Two copies of a fixed size cover every length. Even a lone BTH is followed by four more bytes. */
static ALWAYS_INLINE void put_headers(uint8_t *at, const struct planned_packet *packet)
{
	memcpy(at, packet->headers, 16);
	if (packet->header_length > 16)
		memcpy(at + packet->header_length - 16,
		       packet->headers + packet->header_length - 16, 16);
}

/* All of these come before any ICRC, which would otherwise wait for its own frame's stores. */
static void write_headers(const struct qp *qp, const struct filling_frames *filling)
{
	const size_t before = qp->path.envelope.length;
	uint8_t template[ENVELOPE_MAX];
	uint32_t template_for = 0;

	for (unsigned int i = 0; i < filling->count; i++) {
		uint8_t *frame = filling->frames[i];

		if (filling->lengths[i] != template_for) {
			template_for = filling->lengths[i];
			envelope_write(&qp->path.envelope, template,
				       template_for - before - ICRC_LENGTH);
			path_address_frame(&qp->path, template);
		}
		envelope_copy(frame, template, before);
		put_headers(frame + before, &filling->packets[i]);
	}
}

static void copy_and_seal(void *argument)
{
	struct filling_frames *filling = argument;
	const size_t ip_offset = filling->envelope->ip_offset;
	const uint32_t before = filling->envelope->length - ip_offset;
	const bool ipv6 = filling->envelope->ipv6;

	for (unsigned int i = 0; i < filling->count; filling->filled = ++i) {
		const struct planned_packet *packet = &filling->packets[i];
		uint8_t *frame = filling->frames[i];
		uint32_t icrc = htole32(icrc_copy(frame + ip_offset, before + packet->header_length,
						  ipv6, packet->payload, packet->payload_length));

		memcpy(frame + filling->lengths[i] - ICRC_LENGTH, &icrc, ICRC_LENGTH);
	}
}

static unsigned int reserve_some(struct link_tx *link, const uint32_t *lengths, uint8_t **frames,
				 unsigned int count, uint32_t flags)
{
	if (link->batcher && link->batcher->link == link)
		return link->batcher->reserve(link, lengths, frames, count);
	*frames = link->ops->reserve(link, *lengths, flags);
	return *frames != NULL;
}

static unsigned int send_whole_frames(struct qp *qp, const struct burst_plan *plan,
				      const uint32_t *lengths)
{
	unsigned int sent = 0;

	while (sent < plan->count) {
		uint8_t *frames[BURST_PACKETS];
		struct filling_frames filling = {
			.envelope = &qp->path.envelope,
			.packets = plan->packets + sent,
			.lengths = lengths + sent,
			.frames = frames,
			.count = reserve_some(qp->egress->link, lengths + sent, frames,
					      plan->count - sent, connected_flags(qp, false)),
		};

		if (unlikely(!filling.count))
			break;
		write_headers(qp, &filling);
		if (unlikely(!guarded_call(copy_and_seal, &filling))) {
			for (unsigned int i = filling.filled; i < filling.count; i++)
				emit_cancel(qp);
			return sent + filling.filled;
		}
		sent += filling.count;
	}
	return sent;
}

static unsigned int send_bare_frames(struct qp *qp, const struct burst_plan *plan,
				     const uint32_t *lengths)
{
	enum transfer_kind transfer = emit_transfer(qp, plan->message_packets);
	struct link_tx *link = qp->egress->link;
	unsigned int sent = 0;

	for (; sent < plan->count; sent++) {
		const struct planned_packet *packet = &plan->packets[sent];
		uint8_t *frame = link->ops->reserve(link, lengths[sent], connected_flags(qp, true));

		if (unlikely(!frame))
			break;
		if (packet->payload_length % 4)
			memset(frame + lengths[sent] - 4, 0, 4);
		copy_short(frame, packet->headers, packet->header_length);
		if (unlikely(!guarded_transfer(transfer, (void *)packet->payload,
					       frame + packet->header_length,
					       packet->payload_length))) {
			emit_cancel(qp);
			break;
		}
	}
	return sent;
}

unsigned int burst_send(struct qp *qp, const struct burst_plan *plan)
{
	bool bare = qp->egress->link->takes_bare;
	uint32_t around = bare ? 0 : qp->path.envelope.length + ICRC_LENGTH;
	uint32_t lengths[BURST_PACKETS];
	uint32_t bytes = 0;
	unsigned int sent;

	for (unsigned int i = 0; i < plan->count; i++) {
		const struct planned_packet *packet = &plan->packets[i];

		lengths[i] = around + packet->header_length + ((packet->payload_length + 3) & ~3U);
		bytes += lengths[i];
	}
	sent = bare ? send_bare_frames(qp, plan, lengths) : send_whole_frames(qp, plan, lengths);
	for (unsigned int i = sent; unlikely(i < plan->count); i++)
		bytes -= lengths[i];
	if (unlikely(!sent))
		return 0;
	bytes -= sent * around;
	qp->egress->flush_ns = 0;
	count_many(&qp->transport->counters, COUNTER_SENT_PACKETS, sent);
	count_many(&qp->transport->counters, COUNTER_SENT_BYTES, bytes);
	congestion_on_burst(qp, sent, bytes);
	return sent;
}
