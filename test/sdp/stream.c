/* SPDX-License-Identifier: BSD-3-Clause */
/* Two ends of a stream, joined by queues of messages that a seeded script moves. */
#include <criterion/criterion.h>

#include "stack/base/random.h"
#include "stack/sdp/stream.h"

#define PERIOD 251

struct end {
	struct stream stream;
	uint8_t ring[STREAM_RING];
	size_t window;
	struct chunk_queue wire; /* what it has sent */
};

static uint8_t pattern[STREAM_RING + PERIOD];
static struct end ends[2];

static void transmit(struct end *end)
{
	struct outgoing message;

	while (stream_next(&end->stream, &message)) {
		struct chunk *chunk = chunk_take(CHUNK_LARGE);

		memcpy(chunk->bytes, &message.header, message.header_length);
		if (message.payload_length)
			memcpy(chunk->bytes + message.header_length, message.payload,
			       message.payload_length);
		chunk->end = message.header_length + message.payload_length;
		chunk_append(&end->wire, chunk);
	}
}

static struct chunk *take_message(struct end *from)
{
	struct chunk *chunk = from->wire.first;

	from->wire.first = chunk->next;
	if (!chunk->next)
		from->wire.last = NULL;
	stream_sent(&from->stream);
	return chunk;
}

static bool deliver(struct end *from, struct end *to)
{
	transmit(from);
	if (!from->wire.first)
		return false;
	cr_assert_eq(stream_receive(&to->stream, take_message(from)), STREAM_GOOD);
	return true;
}

static void settle(void)
{
	while (deliver(&ends[0], &ends[1]) + deliver(&ends[1], &ends[0]))
		continue;
}

static size_t write_some(struct end *end, size_t length)
{
	struct stream *stream = &end->stream;
	struct iovec part = {pattern + stream->written % PERIOD, length};
	size_t staged = stream_stage(stream, &(struct buffers){.part = &part, .left = length},
				     end->window - (stream->written - stream->released));

	stream->written += staged;
	transmit(end);
	return staged;
}

static void read_some(struct end *end, size_t length)
{
	static uint8_t bytes[STREAM_RING];
	struct iovec parts[] = {{bytes, length / 3}, {NULL, 0}, {bytes + length / 3, length}};
	size_t got = stream_peek(&end->stream, &(struct buffers){.part = parts, .left = length});

	cr_assert_eq(got, MIN(length, stream_unread(&end->stream)));
	cr_assert(!memcmp(bytes, pattern + end->stream.consumed % PERIOD, got));
	stream_consume(&end->stream, got);
}

static void open_ends(size_t window)
{
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = i % PERIOD;
	for (struct end *end = ends; end < ends + 2; end++) {
		chunk_release_all(&end->stream.chunks);
		chunk_release_all(&end->wire);
		end->stream = (struct stream){.ring = end->ring, .flowing = true};
		end->window = window;
		stream_say(&end->stream, NOTICE_MOVE, 0, window / 4);
	}
	settle();
}

/* This is what going back to TCP counts on. */
static void check_retained(const struct stream *sender, const struct stream *reader)
{
	cr_assert_leq(sender->released, reader->consumed);
	for (uint64_t at = reader->consumed; at < sender->written; at += 1 + at % 4093)
		cr_assert_eq(sender->ring[ring_index(at, sender->origin)], at % PERIOD);
}

static void play(uint64_t *dice)
{
	static const size_t sizes[] = {2, 200, 3000, 70000, STREAM_RING};
	unsigned int side = random_below(dice, 2);
	struct end *end = &ends[side];
	struct stream *other = &ends[!side].stream;
	size_t size = random_below(dice, sizes[random_below(dice, ARRAY_SIZE(sizes))]);
	unsigned int move = random_below(dice, 40);

	if (move < 12)
		write_some(end, size);
	else if (move < 20)
		read_some(end, size);
	else if (move == 20)
		cr_assert(stream_take_from_ring(&end->stream, other->ring, other->origin,
						other->written));
	else if (move == 21)
		check_retained(other, &end->stream);
	else
		deliver(end, &ends[!side]);
}

Test(stream, bytes_arrive_in_order_and_are_kept_until_read) {
	static const size_t windows[] = {2304, 100000, STREAM_RING};

	for (uint64_t seed = 1; seed <= 30; seed++) {
		uint64_t dice = seed;

		open_ends(windows[seed % ARRAY_SIZE(windows)]);
		for (int step = 0; step < 2000; step++)
			play(&dice);
		settle();
		read_some(&ends[0], STREAM_RING);
		read_some(&ends[1], STREAM_RING);
		settle();
		for (int side = 0; side < 2; side++) {
			const struct stream *stream = &ends[side].stream;

			cr_assert_eq(ends[!side].stream.consumed, stream->written, "seed %ju",
				     seed);
			/* A writer that waits for a third of its window is let go on. */
			cr_assert_leq(stream->written - stream->released, ends[side].window / 2);
		}
	}
}

Test(stream, short_writes_are_packed_once_credits_run_out) {
	open_ends(STREAM_RING);
	for (int i = 0; i < 1000; i++)
		cr_assert_eq(write_some(&ends[0], 10), 10);
	settle();
	cr_assert_eq(ends[0].stream.sent, SDP_BUFFERS + 1);
	cr_assert_eq(stream_unread(&ends[1].stream), 10000);
}

Test(stream, the_reader_can_name_the_last_report_that_was_heard) {
	struct stream *writer = &ends[0].stream;
	struct stream *reader = &ends[1].stream;

	open_ends(STREAM_RING);
	reader->theirs[NOTICE_MOVE].count = 0;
	for (uint32_t missed = 0; missed <= STREAM_SLOTS; missed++) {
		write_some(&ends[0], 100);
		settle();
		for (uint32_t i = 0; i < missed; i++) {
			read_some(&ends[1], 3);
			transmit(&ends[1]);
		}
		cr_assert_eq(reader->messages_out - writer->messages_in, missed);
		cr_assert_eq(reader->consumed - writer->released, 3 * (uint64_t)missed);
		cr_assert_eq(stream_reported(reader, missed), writer->released);
	}
}

Test(stream, the_writer_can_tell_the_bytes_of_the_messages_that_were_heard) {
	struct stream *writer = &ends[0].stream;

	for (int delivered = 0; delivered <= 6; delivered++) {
		open_ends(STREAM_RING);
		write_some(&ends[0], 100);
		write_some(&ends[0], 7);
		stream_say(writer, NOTICE_RETURN, 0, 0);
		write_some(&ends[0], 3000);
		write_some(&ends[0], 1);
		stream_say(writer, NOTICE_LEAVING, 0, 0);
		transmit(&ends[0]);
		for (int i = 0; i < delivered; i++)
			cr_assert(deliver(&ends[0], &ends[1]));
		stream_release_all_but(writer, writer->messages_out - ends[1].stream.messages_in);
		cr_assert_eq(writer->released, ends[1].stream.arrived);
	}
}

Test(stream, reports_go_on_past_four_gibibytes) {
	struct stream *writer = &ends[0].stream;
	struct stream *reader = &ends[1].stream;

	open_ends(STREAM_RING);
	reader->theirs[NOTICE_MOVE].count = 0;
	writer->written = writer->posted = writer->released = UINT32_MAX - 150;
	reader->arrived = reader->held = reader->consumed = writer->written;
	for (int i = 0; i < 3; i++) {
		write_some(&ends[0], 100);
		settle();
		read_some(&ends[1], 90);
		cr_assert_eq(stream_reported(reader, 0), writer->released);
		settle();
		cr_assert_eq(writer->released, reader->consumed);
	}
}

Test(stream, the_end_follows_every_byte) {
	open_ends(STREAM_RING);
	for (int i = 0; i < 20; i++)
		write_some(&ends[0], 10);
	stream_say(&ends[0].stream, NOTICE_END, 200, 0);
	settle();
	cr_assert(stream_heard(&ends[1].stream, NOTICE_END));
	cr_assert_eq(stream_unread(&ends[1].stream), 200);
}

Test(stream, a_wrong_header_is_malformed) {
	static const size_t places[] = {offsetof(struct bsdh, id), offsetof(struct bsdh, length),
					offsetof(struct bsdh, sequence),
					offsetof(struct bsdh, acknowledged),
					offsetof(struct bsdh, consumed)};

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		struct chunk *message;

		open_ends(STREAM_RING);
		write_some(&ends[0], 10);
		message = take_message(&ends[0]);
		message->bytes[places[i]] ^= 1;
		cr_assert_eq(stream_receive(&ends[1].stream, message), STREAM_MALFORMED,
			     "field %zu", i);
	}
}

Test(stream, more_than_a_ring_of_unread_bytes_is_an_overrun) {
	open_ends(2 * (size_t)STREAM_RING);
	while (ends[0].stream.written < STREAM_RING) {
		write_some(&ends[0], STREAM_RING);
		settle();
	}
	write_some(&ends[0], 1);
	cr_assert_eq(stream_receive(&ends[1].stream, take_message(&ends[0])), STREAM_OVERRUN);
}
