/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/stream.h"

#include <string.h>

#define PAYLOAD_MAX (CHUNK_LARGE - CHUNK_HEADER)

_Static_assert(CHUNK_LARGE == SDP_BUFFER_BYTES, "a greeting offers whole chunks");
_Static_assert(sizeof(struct bsdh) == CHUNK_HEADER, "a chunk aligns what follows the header");

static void append(struct stream *stream, const uint8_t *bytes, uint32_t length)
{
	struct chunk *last = stream->chunks.last;

	memcpy(last->bytes + last->end, bytes, length);
	last->end += length;
	stream->held += length;
}

static bool make_room(struct stream *stream, uint32_t length)
{
	struct chunk *last = stream->chunks.last;

	if (last && last->capacity - last->end >= length)
		return true;
	last = chunk_take(length);
	if (last)
		chunk_append(&stream->chunks, last);
	return last;
}

/* Short messages are packed together, so that memory follows the bytes and not their number. */
static enum stream_verdict keep_payload(struct stream *stream, struct chunk **message)
{
	struct chunk *chunk = *message;
	struct chunk *last = stream->chunks.last;
	uint32_t length;

	if (stream_heard(stream, NOTICE_END) || !stream_heard(stream, NOTICE_MOVE))
		return STREAM_MALFORMED;
	stream->received++;
	stream->arrived += chunk->end - chunk->start;
	if (unlikely(stream->discards))
		return STREAM_GOOD;
	if (stream->arrived > stream->consumed + STREAM_RING)
		return STREAM_OVERRUN;
	if (unlikely(stream->arrived <= stream->held))
		return STREAM_GOOD;
	length = (uint32_t)(stream->arrived - stream->held);
	chunk->start = chunk->end - length;
	if ((length <= CHUNK_SMALL || (last && last->capacity - last->end >= length)) &&
	    make_room(stream, length)) {
		append(stream, chunk->bytes + chunk->start, length);
	} else {
		chunk_append(&stream->chunks, chunk);
		stream->held += length;
		*message = NULL;
	}
	return STREAM_GOOD;
}

static enum stream_verdict hear_notice(struct stream *stream, const struct chunk *message,
				       unsigned int kind)
{
	if (kind >= NOTICE_KINDS || (stream_heard(stream, kind) && kind != NOTICE_ECHO) ||
	    message->end - message->start != sizeof(struct notice))
		return STREAM_MALFORMED;
	memcpy(&stream->theirs[kind], message->bytes + message->start, sizeof(struct notice));
	if (kind == NOTICE_END && be64toh(stream->theirs[kind].value) != stream->arrived)
		return STREAM_MALFORMED;
	stream->heard |= 1U << kind;
	return STREAM_GOOD;
}

static enum stream_verdict hear(struct stream *stream, struct chunk **message)
{
	const struct bsdh *header = (const struct bsdh *)(*message)->bytes;
	uint32_t length = (*message)->end;
	uint32_t unconsumed;
	bool has_data;

	if (length < sizeof(*header) || be32toh(header->length) != length)
		return STREAM_MALFORMED;
	has_data = header->id == SDP_DATA && length > sizeof(*header);
	unconsumed = (uint32_t)stream->written - be32toh(header->consumed);
	if (be32toh(header->sequence) != stream->received + has_data ||
	    stream->sent - be32toh(header->acknowledged) > UINT16_MAX ||
	    unconsumed > MIN(stream->written, INT32_MAX))
		return STREAM_MALFORMED;
	stream->messages_in++;
	stream->send_limit = be32toh(header->acknowledged) + be16toh(header->buffers);
	stream->released = MAX(stream->released, stream->written - unconsumed);
	(*message)->start = sizeof(*header);
	if (unlikely(header->id != SDP_DATA))
		return hear_notice(stream, *message, (unsigned int)header->id - SDP_FIRST_NOTICE);
	return has_data ? keep_payload(stream, message) : STREAM_GOOD;
}

enum stream_verdict stream_receive(struct stream *stream, struct chunk *message)
{
	enum stream_verdict verdict = hear(stream, &message);

	chunk_release(message);
	return verdict;
}

void stream_release_all_but(struct stream *stream, uint32_t missed)
{
	uint64_t heard = stream->posted;

	for (uint32_t age = 0; age < MIN(missed, stream->messages_out); age++)
		if (stream_header(stream, age)->id == SDP_DATA)
			heard -= be32toh(stream_header(stream, age)->length) - sizeof(struct bsdh);
	stream->released = MAX(stream->released, heard);
}

bool stream_take_from_ring(struct stream *stream, const uint8_t *ring, uint64_t origin,
			   uint64_t end)
{
	if (end < stream->held || end - stream->consumed > STREAM_RING)
		return false;
	while (stream->held < end) {
		size_t index = ring_index(stream->held, origin);
		uint32_t length =
			(uint32_t)MIN(MIN(end - stream->held, STREAM_RING - index), PAYLOAD_MAX);

		if (!make_room(stream, length))
			return false;
		append(stream, ring + index, length);
	}
	return true;
}

size_t stream_peek(const struct stream *stream, struct buffers *sink)
{
	size_t total = 0;

	for (struct chunk *chunk = stream->chunks.first; chunk && sink->left && !sink->faulted;
	     chunk = chunk->next)
		total += buffers_copy(sink, chunk->bytes + chunk->start, chunk->end - chunk->start,
				      false);
	return total;
}

void stream_consume(struct stream *stream, size_t length)
{
	stream->consumed += length;
	while (length) {
		struct chunk *chunk = stream->chunks.first;
		uint32_t step = (uint32_t)MIN(length, chunk->end - chunk->start);

		length -= step;
		chunk->start += step;
		if (chunk->start == chunk->end)
			chunk_release_first(&stream->chunks);
	}
}

size_t stream_stage(struct stream *stream, struct buffers *source, size_t room)
{
	size_t index;

	/* A stream of short messages then keeps to one page, and to lines that are in the cache. */
	if (stream->released == stream->written)
		stream->origin = stream->written;
	index = ring_index(stream->written, stream->origin);
	return buffers_copy(source, stream->ring + index,
			    MIN(MIN(room, STREAM_RING - index), PAYLOAD_MAX), true);
}

static bool report_due(struct stream *stream)
{
	return stream->consumed - stream_reported(stream, 0) >
		       be64toh(stream->theirs[NOTICE_MOVE].count) ||
	       stream->received - stream->acknowledged >= SDP_BUFFERS / 2;
}

bool stream_next(struct stream *stream, struct outgoing *message)
{
	bool has_data = stream->flowing && stream->posted < stream->written;
	unsigned int due = has_data ? stream->due & ~(1U << NOTICE_END) : stream->due;
	uint8_t id = SDP_DATA;

	if (stream->in_flight == STREAM_SLOTS)
		return false;
	message->header_length = sizeof(message->header);
	message->payload_length = 0;
	if (unlikely(due)) {
		id = (uint8_t)(SDP_FIRST_NOTICE + __builtin_ctz(due));
		message->notice = stream->ours[__builtin_ctz(due)];
		message->header_length += sizeof(message->notice);
		stream->due &= ~(due & -due);
	} else if (has_data && (int32_t)(stream->send_limit - stream->sent) > 0) {
		size_t index = ring_index(stream->posted, stream->origin);

		message->payload = stream->ring + index;
		message->payload_length = (uint32_t)MIN(
			MIN(stream->written - stream->posted, STREAM_RING - index), PAYLOAD_MAX);
		stream->posted += message->payload_length;
		stream->sent++;
	} else if (!report_due(stream)) {
		return false;
	}
	stream->in_flight++;
	stream->acknowledged = stream->received;
	stream->messages_out++;
	message->header = *stream_header(stream, 0) = (struct bsdh){
		.id = id,
		.buffers = htobe16(SDP_BUFFERS),
		.length = htobe32(message->header_length + message->payload_length),
		.sequence = htobe32(stream->sent),
		.acknowledged = htobe32(stream->received),
		.consumed = htobe32((uint32_t)stream->consumed),
	};
	return true;
}
