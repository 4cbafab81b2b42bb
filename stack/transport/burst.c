/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/burst.h"

#include "stack/transport/congestion.h"
#include "stack/transport/emit.h"
#include "stack/wire/icrc.h"

/* An ICRC that read headers as they were being stored would have to wait for them. */
#define HEADERS_AHEAD 2

/* Frames that have been reserved together. */
struct filling_frames {
	const struct path *path;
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

/* A path's envelope, made for frames of one length. */
struct envelope_template {
	uint32_t frame_length;
	uint8_t bytes[ENVELOPE_MAX];
};

static NOINLINE void make_template(struct envelope_template *template, const struct path *path,
				   uint32_t length)
{
	template->frame_length = length;
	envelope_write(&path->envelope, template->bytes,
		       length - path->envelope.length - ICRC_LENGTH);
	path_address_frame(path, template->bytes);
}

static ALWAYS_INLINE void write_headers(const struct filling_frames *filling, size_t i,
					size_t before, struct envelope_template *template)
{
	uint8_t *frame = filling->frames[i];

	if (filling->lengths[i] != template->frame_length)
		make_template(template, filling->path, filling->lengths[i]);
	envelope_copy(frame, template->bytes, before);
	put_headers(frame + before, &filling->packets[i]);
}

static ALWAYS_INLINE void fill_frames_of(struct filling_frames *shared, size_t ip_offset, bool ipv6)
{
	const struct filling_frames filling = *shared;
	const size_t before = ip_offset + ip_and_udp_length(ipv6);
	struct envelope_template template;

	template.frame_length = 0;
	for (size_t i = 0; i < MIN(filling.count, HEADERS_AHEAD); i++)
		write_headers(&filling, i, before, &template);
	for (size_t i = 0; i < filling.count; shared->filled = ++i) {
		const struct planned_packet *packet = &filling.packets[i];
		uint8_t *frame = filling.frames[i];
		uint32_t icrc;

		if (i + HEADERS_AHEAD < filling.count)
			write_headers(&filling, i + HEADERS_AHEAD, before, &template);
		icrc = htole32(icrc_copy(frame + ip_offset,
					 ip_and_udp_length(ipv6) + packet->header_length, ipv6,
					 packet->payload, packet->payload_length));
		memcpy(frame + filling.lengths[i] - ICRC_LENGTH, &icrc, ICRC_LENGTH);
	}
}

static void fill_frames(void *argument)
{
	struct filling_frames *filling = argument;
	const struct envelope *envelope = &filling->path->envelope;

	if (!envelope->ipv6 && envelope->ip_offset == ETH_HLEN)
		fill_frames_of(filling, ETH_HLEN, false);
	else
		fill_frames_of(filling, envelope->ip_offset, envelope->ipv6);
}

static unsigned int reserve_some(struct link_tx *link, const uint32_t *lengths, uint8_t **frames,
				 unsigned int count, uint32_t flags)
{
	if (link->batcher && link->batcher->link == link)
		return link->batcher->reserve(link, lengths, frames, count);
	*frames = link->ops->reserve(link, *lengths, flags);
	return *frames != NULL;
}

static unsigned int send_whole_frames(struct qp *qp, const struct burst_plan *plan)
{
	const uint32_t *lengths = plan->lengths;
	unsigned int sent = 0;

	while (sent < plan->count) {
		uint8_t *frames[BURST_PACKETS];
		struct filling_frames filling = {
			.path = &qp->path,
			.packets = plan->packets + sent,
			.lengths = lengths + sent,
			.frames = frames,
			.count = reserve_some(qp->egress->link, lengths + sent, frames,
					      plan->count - sent, connected_flags(qp, false)),
		};

		if (unlikely(!filling.count))
			break;
		if (unlikely(!guarded_call(fill_frames, &filling))) {
			for (unsigned int i = filling.filled; i < filling.count; i++)
				emit_cancel(qp);
			return sent + filling.filled;
		}
		sent += filling.count;
	}
	return sent;
}

static unsigned int send_bare_frames(struct qp *qp, const struct burst_plan *plan)
{
	const uint32_t *lengths = plan->lengths;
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
		memcpy(frame, packet->headers, sizeof(struct bth));
		if (packet->header_length > sizeof(struct bth))
			put_headers(frame, packet);
		if (unlikely(!guarded_transfer(transfer, (void *)packet->payload,
					       frame + packet->header_length,
					       packet->payload_length))) {
			emit_cancel(qp);
			break;
		}
	}
	return sent;
}

void plan_middles(struct burst_plan *plan, const struct qp *qp, uint8_t opcode, uint32_t psn,
		  const uint8_t *payload, unsigned int count)
{
	const uint32_t mtu = qp->mtu;
	const uint32_t length = plan->around + sizeof(struct bth) + mtu;
	uint8_t bth[sizeof(struct bth)];
	size_t place = plan->count;

	packet_build_bth(&(struct packet){.opcode = opcode, .qpn = qp->attributes.dest_qp_num},
			 bth);
	plan->count += count;
	for (; count--; place++, psn++, payload += mtu) {
		struct planned_packet *planned = &plan->packets[place];
		uint8_t *at = planned->headers + offsetof(struct bth, psn);

		memcpy(planned->headers, bth, offsetof(struct bth, psn));
		put32(&at, psn & PSN_MASK);
		planned->payload = payload;
		planned->payload_length = mtu;
		planned->header_length = sizeof(struct bth);
		plan->lengths[place] = length;
	}
}

unsigned int burst_send(struct qp *qp, const struct burst_plan *plan)
{
	unsigned int sent = plan->around ? send_whole_frames(qp, plan) : send_bare_frames(qp, plan);
	uint32_t bytes = -sent * plan->around;

	if (unlikely(!sent))
		return 0;
	for (unsigned int i = 0; i < sent; i++)
		bytes += plan->lengths[i];
	qp->egress->flush_ns = 0;
	count_many(&qp->transport->counters, COUNTER_SENT_PACKETS, sent);
	count_many(&qp->transport->counters, COUNTER_SENT_BYTES, bytes);
	congestion_on_burst(qp, sent, bytes);
	return sent;
}
