/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One end of an SDP byte stream: offsets, credits, buffering and notices. It does no I/O and reads
 * no clock. Messages come in through stream_receive() and go out through stream_next().
 *
 * Offsets count from where a direction left TCP. A byte stays in its sender's ring until the
 * peer's program has read it, so that TCP can carry it instead. Credits only bound the messages
 * that have not reached the peer's stream, so that short writes are packed together under load.
 */
#pragma once

#include "stack/sdp/buffers.h"
#include "stack/sdp/chunk.h"
#include "stack/sdp/wire.h"

#define STREAM_RING (256U << 10)
/* The most messages that may be handed out and not yet reported to stream_sent(). */
#define STREAM_SLOTS 16

enum stream_verdict {
	STREAM_GOOD,
	STREAM_MALFORMED,
	STREAM_OVERRUN,
};

/* What stream_next() hands out: `header_length` bytes from `header`, and then the payload. */
struct outgoing {
	struct bsdh header;
	struct notice notice;
	uint32_t header_length;
	uint32_t payload_length;
	const uint8_t *payload;
};

/* Zeroed at first. */
struct stream {
	/* Sending: released <= written and posted <= written. */
	uint8_t *ring;
	uint64_t origin; /* an offset that is at the start of the ring */
	uint64_t written;
	uint64_t posted;
	uint64_t released; /* what the peer is known to have consumed */
	uint32_t sent;	   /* messages of data */
	uint32_t send_limit;
	uint32_t in_flight;
	bool flowing; /* what is written may be sent */

	/* Receiving: consumed <= held and arrived <= held. */
	struct chunk_queue chunks; /* the bytes from `consumed` to `held` */
	uint64_t arrived;
	uint64_t held;
	uint64_t consumed;
	uint32_t received;
	uint32_t acknowledged;
	bool discards; /* TCP has what still arrives */

	/* Messages of every kind. A header outlasts its message, for stream_reported(). */
	uint32_t messages_out;
	uint32_t messages_in;
	struct bsdh headers[2 * STREAM_SLOTS];

	unsigned int said; /* bits for enum notice_kind */
	unsigned int due;
	unsigned int heard;
	struct notice ours[NOTICE_KINDS];
	struct notice theirs[NOTICE_KINDS];
};

static inline size_t ring_index(uint64_t offset, uint64_t origin)
{
	return (offset - origin) % STREAM_RING;
}

static inline size_t stream_unread(const struct stream *stream)
{
	return stream->held - stream->consumed;
}

static inline bool stream_heard(const struct stream *stream, enum notice_kind kind)
{
	return stream->heard >> kind & 1;
}

static inline bool stream_said(const struct stream *stream, enum notice_kind kind)
{
	return stream->said >> kind & 1;
}

static inline void stream_say(struct stream *stream, enum notice_kind kind, uint64_t value,
			      uint64_t count)
{
	if (stream_said(stream, kind) && kind != NOTICE_ECHO)
		return;
	stream->ours[kind] = (struct notice){htobe64(value), htobe64(count)};
	stream->said |= 1U << kind;
	stream->due |= 1U << kind;
}

/* The header of the message that was handed out `age` before the last; up to STREAM_SLOTS. */
static inline struct bsdh *stream_header(struct stream *stream, uint32_t age)
{
	return &stream->headers[(stream->messages_out - 1 - age) % ARRAY_SIZE(stream->headers)];
}

/* What the peer takes to be consumed, if it has missed that many of the last messages. */
static inline uint64_t stream_reported(struct stream *stream, uint32_t missed)
{
	return stream->consumed -
	       (uint32_t)(stream->consumed - be32toh(stream_header(stream, missed)->consumed));
}

/* Whether TCP will go on from the next unread byte, however little more the peer hears. */
static inline bool stream_has_reported_all(struct stream *stream)
{
	return stream_reported(stream, stream->in_flight) == stream->consumed;
}

/* The peer has consumed all but that many of the last messages. */
void stream_release_all_but(struct stream *stream, uint32_t missed);

/* Takes the chunk, whose message is hostile. After a bad verdict, no more may be given. */
enum stream_verdict stream_receive(struct stream *stream, struct chunk *message);

/* Fills in the next message to send. Its payload stays in the ring. */
bool stream_next(struct stream *stream, struct outgoing *message);

static inline void stream_sent(struct stream *stream)
{
	stream->in_flight--;
}

/*
 * Copies at most `room` bytes, and at most one message's, into the ring. They count as written
 * once the caller adds them to `written`.
 */
size_t stream_stage(struct stream *stream, struct buffers *source, size_t room);

/* Copies unread bytes, which stay unread until stream_consume(). */
size_t stream_peek(const struct stream *stream, struct buffers *sink);
void stream_consume(struct stream *stream, size_t length);

/* Takes the bytes up to `end` from the peer's own ring. Their messages are then dropped. */
bool stream_take_from_ring(struct stream *stream, const uint8_t *ring, uint64_t origin,
			   uint64_t end);
