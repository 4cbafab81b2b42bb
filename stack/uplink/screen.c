/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/screen.h"

#include <stdlib.h>

#include "stack/base/clock.h"
#include "stack/host/qpn.h"
#include "stack/net/port.h"
#include "stack/net/tcp_sockets.h"
#include "stack/wire/packet.h"

#define COPIES_BYTES (8 * FRAME_MAX)
/* A block can pass to another user, so what is known of it is asked again. */
#define KNOWN_FOR_SECONDS 2
/* Asking takes system calls, of which a sender must not be able to cause many. */
#define LOOKUP_NS (10 * MILLISECOND)
#define LOOKUP_BURST 256
#define SOCKET_LOOKUP_NS (200 * MICROSECOND)

#define MAD_ATTRIBUTE_OFFSET 16
#define MAD_BODY_OFFSET 24

struct known_block {
	uint32_t until_second;
	bool foreign;
};

struct screen {
	struct link_rx link;
	struct link_rx *inner;
	uid_t user;
	uint64_t booked_until_ns;
	/* For each frame of the last receive(), its place among the inner link's; then their end.
	 */
	uint8_t places[LINK_BURST + 1];
	struct known_block blocks[QPN_BLOCKS];
	/* The sender can rewrite its ring, so a frame is judged, and then used, in a copy. */
	uint8_t copies[COPIES_BYTES];
};

static bool book(struct screen *screen, uint64_t cost_ns, uint64_t now_ns)
{
	if (screen->booked_until_ns > now_ns + LOOKUP_BURST * LOOKUP_NS)
		return false;
	screen->booked_until_ns = MAX(screen->booked_until_ns, now_ns) + cost_ns;
	return true;
}

static bool look_up(struct screen *screen, uint32_t block, uint64_t now_ns)
{
	uid_t owner;

	if (!book(screen, LOOKUP_NS, now_ns))
		return false;
	screen->blocks[block] = (struct known_block){
		.until_second = now_ns / SECOND + KNOWN_FOR_SECONDS,
		.foreign = !qpn_owner(block, &owner) && owner != screen->user,
	};
	return true;
}

/* Programs that connect without a queue pair make a number up, so one that is nobody's passes. */
static bool may_speak_for(struct screen *screen, uint32_t qpn)
{
	uint32_t block = qpn_block(qpn & QPN_MASK);
	uint64_t now_ns = clock_now_ns();

	return (now_ns / SECOND < screen->blocks[block].until_second ||
		look_up(screen, block, now_ns)) &&
	       !screen->blocks[block].foreign;
}

/* Where a connection message has its sender's QPN and private data (IBTA 12.6.5, 12.6.8, 12.11.2).
 */
static const struct offer {
	uint16_t attribute;
	uint8_t qpn;
	uint8_t private_data;
} offers[] = {{0x10, 32, 140}, {0x13, 12, 36}, {0x18, 8, 0}}; /* REQ, REP and SIDR_REP */

/* The other host cannot tell our users apart, so it would let any of them claim a TCP stream. */
static bool may_greet(struct screen *screen, const uint8_t *bytes, size_t length)
{
	struct inet_diag_msg socket;
	struct greeting named;

	if (!greeting_parse(&named, SDP_HELLO, bytes, length) &&
	    !greeting_parse(&named, SDP_HELLO_ACK, bytes, length))
		return true;
	if (!book(screen, SOCKET_LOOKUP_NS, clock_now_ns()))
		return false;
	socket = tcp_socket_between(&named.source, &named.destination, 0);
	return socket.idiag_inode && socket.id.idiag_dport && socket.idiag_uid == screen->user;
}

static bool mad_passes(struct screen *screen, const uint8_t *mad, bool outbound)
{
	const uint8_t *body = mad + MAD_BODY_OFFSET;
	const uint8_t *at = mad + MAD_ATTRIBUTE_OFFSET;
	uint16_t attribute = take32(&at) >> 16;

	for (const struct offer *offer = offers; offer < offers + ARRAY_SIZE(offers); offer++) {
		at = body + offer->qpn;
		if (attribute == offer->attribute)
			return may_speak_for(screen, take32(&at) >> 8) &&
			       (!outbound || !offer->private_data ||
				may_greet(screen, body + offer->private_data,
					  MAD_LENGTH - MAD_BODY_OFFSET - offer->private_data));
	}
	return true;
}

static bool datagram_passes(struct screen *screen, const struct packet *packet, bool outbound)
{
	if (packet->qpn == QPN_GSI && (packet->payload_length != MAD_LENGTH ||
				       !mad_passes(screen, packet->payload, outbound)))
		return false;
	return may_speak_for(screen, packet->other_queue);
}

static bool frame_passes(struct screen *screen, struct frame *frame)
{
	bool outbound = frame->flags == (FRAME_OUTBOUND | FRAME_STEERED);
	struct addressing addressing;
	struct envelope_view envelope;
	struct packet packet;
	enum counter cause;

	if (!envelope_open(&envelope, frame->data, frame->length, &cause) ||
	    !packet_parse(&packet, envelope.transport, envelope.transport_length, &cause))
		return false;
	if ((packet.opcode & SERVICE_MASK) == SERVICE_UD &&
	    !datagram_passes(screen, &packet, outbound))
		return false;
	/* The holder checks the addresses of what it puts on the wire. */
	if (outbound)
		return true;
	/* Passed on, it would arrive as ours. */
	frame->flags = FRAME_STEERED;
	if ((packet.opcode & SERVICE_MASK) == SERVICE_UD) {
		envelope_read(&envelope, &addressing);
		return port_owns(&addressing.source);
	}
	/* Without its envelope, a packet is taken only from the process that its queue pair chose.
	 */
	if (envelope_icrc_matches(&envelope))
		*frame = (struct frame){envelope.transport, envelope.transport_length,
					FRAME_BARE | FRAME_STEERED};
	return true;
}

static struct screen *screen_of(struct link_rx *link)
{
	return container_of(link, struct screen, link);
}

static void release(struct link_rx *link, unsigned int count)
{
	struct screen *screen = screen_of(link);

	if (unlikely(screen->places[count] != count))
		count_shared(COUNTER_IMPOSTOR_DROPS, screen->places[count] - count);
	screen->inner->ops->release(screen->inner, screen->places[count]);
	link->next_word = screen->inner->next_word;
}

static unsigned int receive(struct link_rx *link, struct frame *frames, unsigned int capacity)
{
	struct screen *screen = screen_of(link);
	unsigned int passed = 0;
	unsigned int place = 0;
	unsigned int count;
	size_t used = 0;

	screen->inner->empty_looks = link->empty_looks;
	count = screen->inner->ops->receive(screen->inner, frames, capacity);
	for (; place < count && used + FRAME_MAX <= COPIES_BYTES; place++) {
		struct frame frame = frames[place];

		if (!(frame.flags & FRAME_BARE)) {
			frame.data = memcpy(screen->copies + used, frame.data, frame.length);
			if (!frame_passes(screen, &frame))
				continue;
			used += align_up(frames[place].length, CACHE_LINE);
		}
		screen->places[passed] = place;
		frames[passed++] = frame;
	}
	screen->places[passed] = place;
	if (count && !passed)
		release(link, 0);
	return passed;
}

static void arm(struct link_rx *link, enum doorbell wanted)
{
	struct link_rx *inner = screen_of(link)->inner;

	inner->ops->arm(inner, wanted);
}

static bool woken(struct link_rx *link)
{
	struct link_rx *inner = screen_of(link)->inner;

	return inner->ops->woken(inner);
}

static void close_link(struct link_rx *link)
{
	struct screen *screen = screen_of(link);

	screen->inner->ops->close(screen->inner);
	free(screen);
}

struct link_rx *screen_wrap(struct link_rx *inner, uid_t user)
{
	static const struct link_rx_ops ops = {receive, release, arm, woken, close_link};
	struct screen *screen = calloc(1, sizeof(*screen));

	if (!screen)
		return NULL;
	screen->link = *inner;
	screen->link.ops = &ops;
	screen->inner = inner;
	screen->user = user;
	return &screen->link;
}
