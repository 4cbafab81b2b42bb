/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One end of an SDP stream, in use by its program, against a hostile peer. It gives its reader just
 * the bytes that it accepted, holds a bounded number of them, and sends only what was written.
 */
#include <string.h>

#include "stack/sdp/stream.h"
#include "test/fuzz/input.h"

static const uint32_t lengths[] = {1, 100, CHUNK_SMALL, CHUNK_LARGE - CHUNK_HEADER, 0};
static struct stream stream;
static uint8_t ring[STREAM_RING];
static bool failed;

/* Byte N of either direction is N modulo 256. */
static uint8_t pattern[256 + CHUNK_LARGE];

void target_prepare(void)
{
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = i;
}

static void hear(void)
{
	bool is_notice = !stream_heard(&stream, NOTICE_MOVE) || rarely();
	uint32_t length = is_notice ? sizeof(struct notice) : draw_from(lengths);
	struct chunk *message = chunk_take(CHUNK_LARGE);
	struct notice notice = {.value = htobe64(draw_near(stream.arrived)),
				.count = htobe64(draw_near(STREAM_RING))};
	struct bsdh header = {
		.id = is_notice ? SDP_FIRST_NOTICE + (NOTICE_MOVE + draw(16)) % 16 : SDP_DATA,
		.buffers = htobe16(draw_near(SDP_BUFFERS)),
		.length = htobe32(sizeof(header) + length),
		.sequence = htobe32(stream.received + (!is_notice && length)),
		.acknowledged = htobe32(draw_near(stream.sent)),
		.consumed = htobe32((uint32_t)draw_near(stream.posted)),
	};

	damage(&header, sizeof(header));
	memcpy(message->bytes, &header, sizeof(header));
	memcpy(message->bytes + sizeof(header),
	       header.id == SDP_DATA || !is_notice ? (void *)(pattern + stream.arrived % 256)
						   : &notice,
	       length);
	message->end = sizeof(header) + length - rarely();
	failed = stream_receive(&stream, message) != STREAM_GOOD;
}

static void write_some(void)
{
	struct iovec part = {pattern + stream.written % 256, draw_from(lengths)};

	stream.written +=
		stream_stage(&stream, &(struct buffers){.part = &part, .left = part.iov_len},
			     STREAM_RING - (stream.written - stream.released));
}

static void read_some(void)
{
	static uint8_t bytes[CHUNK_LARGE];
	struct iovec part = {bytes, draw_from(lengths)};
	size_t length =
		stream_peek(&stream, &(struct buffers){.part = &part, .left = part.iov_len});

	demand(length == MIN(part.iov_len, stream_unread(&stream)));
	demand(!memcmp(bytes, pattern + stream.consumed % 256, length));
	stream_consume(&stream, length);
}

static void complete(void)
{
	if (stream.in_flight)
		stream_sent(&stream);
}

static void transmit(void)
{
	struct outgoing message;

	while (stream_next(&stream, &message))
		demand(!message.payload_length ||
		       (message.payload >= ring &&
			message.payload + message.payload_length <= ring + STREAM_RING));
	demand(stream.in_flight <= STREAM_SLOTS && stream.posted <= stream.written);
}

void target_run(void)
{
	static void (*const moves[])(void) = {hear, write_some, read_some, complete, hear};
	enum sdp_message_id id = draw(2);
	struct greeting greeting = {0};
	uint8_t bytes[256];
	size_t length = greeting_build(bytes, id, &greeting);

	damage(bytes, length);
	failed = !greeting_parse(&greeting, id, bytes, length - rarely());
	stream = (struct stream){.ring = ring, .flowing = true};
	while (input_left() && !failed) {
		draw_from(moves)();
		transmit();
		demand(stream_unread(&stream) <= STREAM_RING && stream.released <= stream.written);
	}
	chunk_release_all(&stream.chunks);
	chunks_trim();
}
