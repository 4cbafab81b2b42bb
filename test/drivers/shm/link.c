/* SPDX-License-Identifier: BSD-3-Clause */
/* Both ends of a shm link in one thread, with the time as an argument. */
#include <criterion/criterion.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "drivers/shm/hello.h"
#include "drivers/shm/ring.h"
#include "drivers/shm/shm.h"
#include "drivers/shm/store_choice.h"
#include "stack/base/clock.h"
#include "stack/base/counters.h"
#include "stack/base/random.h"
#include "stack/wire/opcode.h"

static int connections[2];
static struct link_tx *tx;
static struct link_rx *rx;

static int open_receiver(void)
{
	return shm_rx_open(&(struct shm_end){.connection = connections[1]}, &rx);
}

static void open_both(void)
{
	cr_assert_eq(host_pair(connections), 0);
	cr_assert_eq(open_receiver(), -EAGAIN);
	cr_assert_eq(shm_tx_open(&(struct shm_end){.connection = connections[0]}, 0, &tx), 0);
	cr_assert_eq(open_receiver(), 0);
}

static int offer(struct hello hello, int fd)
{
	cr_assert_eq(host_pair(connections), 0);
	cr_assert_eq(host_send(connections[0], &(struct shm_hello){hello, 0},
			       sizeof(struct shm_hello), fd),
		     0);
	return open_receiver();
}

static bool doorbell_rang(void)
{
	return poll(&(struct pollfd){rx->wake_fd, POLLIN, 0}, 1, 0) == 1 && rx->ops->woken(rx);
}

/* Stretches of short frames, which end laps early, alternate with stretches of any length. */
static uint32_t length_of(uint64_t number)
{
	uint64_t state = number;

	return 1 + random_below(&state, number / 8000 % 2 ? FRAME_MAX : 90);
}

static bool write_frame(uint64_t number)
{
	uint8_t *frame = tx->ops->reserve(tx, length_of(number), number % 8);

	if (frame)
		memset(frame, (int)(number % 255 + 1), length_of(number));
	return frame;
}

static unsigned int read_frames(uint64_t first, uint64_t *random)
{
	struct frame frames[LINK_BURST];
	unsigned int count = rx->ops->receive(rx, frames, 1 + random_below(random, LINK_BURST));
	unsigned int taken = random_below(random, 4) ? count : random_below(random, count + 1);

	for (unsigned int i = 0; i < count; i++) {
		const struct frame *frame = &frames[i];

		if (frame->length != length_of(first + i) || frame->flags != (first + i) % 8 ||
		    frame->data[0] != (first + i) % 255 + 1 ||
		    memcmp(frame->data, frame->data + 1, frame->length - 1) != 0)
			cr_assert_fail("frame %lu is wrong", first + i);
	}
	if (count)
		rx->ops->release(rx, taken);
	return taken;
}

Test(link, frames_arrive_whole_and_in_order_through_laps_cancels_and_a_full_ring,
     .init = open_both) {
	uint64_t random = 1;
	uint64_t written = 0;
	uint64_t read = 0;
	unsigned int refusals = 0;

	for (uint64_t step = 0; written < 100000; step++) {
		bool reader_away = step / 700 % 5 == 4;

		for (uint64_t left = random_below(&random, step % 3 ? 3 : 12); left; left--) {
			if (!write_frame(written))
				refusals++;
			else if (random_below(&random, 10))
				written++;
			else
				tx->ops->cancel(tx);
		}
		tx->ops->flush(tx, 0);
		for (int look = 0; look < 2 && !reader_away; look++)
			read += read_frames(read, &random);
	}
	for (int look = 0; look < 100000 && read < written; look++)
		read += read_frames(read, &random);
	cr_assert_eq(read, written);
	cr_assert_eq(read_frames(read, &random), 0);
	cr_assert_gt(refusals, 0);
	cr_assert_eq(shared_counters.value[COUNTER_DOORBELLS], 0);
}

Test(link, a_reader_may_stop_anywhere_and_leave_the_whole_ring_to_the_writer) {
	const uint32_t lines_in_short_lap = SHORT_LAP_BYTES / CACHE_LINE;
	struct frame frame;

	for (uint32_t warm = lines_in_short_lap - 1100; warm < lines_in_short_lap + 200;
	     warm += 61) {
		uint32_t written = 0;
		uint32_t read = 0;
		uint8_t *bytes;

		open_both();
		for (; (bytes = tx->ops->reserve(tx, sizeof(written), FRAME_RELIABLE)); written++) {
			memcpy(bytes, &written, sizeof(written));
			tx->ops->flush(tx, 0);
			if (written < warm)
				rx->ops->release(rx, rx->ops->receive(rx, &frame, 1));
		}
		cr_assert_geq(written - warm, RING_BYTES / CACHE_LINE - 8, "after %u", warm);
		for (read = warm; rx->ops->receive(rx, &frame, 1); read++) {
			if (memcmp(frame.data, &read, sizeof(read)) != 0)
				cr_assert_fail("frame %u is wrong", read);
			rx->ops->release(rx, 1);
		}
		cr_assert_eq(read, written);
		tx->ops->close(tx);
		rx->ops->close(rx);
	}
}

static atomic_uint race_step;
static uint32_t frames_read;
static uint32_t frames_written;

static bool write_numbered(uint32_t length)
{
	uint8_t *bytes = tx->ops->reserve(tx, length, FRAME_RELIABLE);

	if (bytes)
		memcpy(bytes, &(uint32_t){frames_written++}, sizeof(frames_written));
	return bytes;
}

static void read_numbered(uint32_t until)
{
	struct frame frame;

	for (; frames_read != until; frames_read++) {
		if (!rx->ops->receive(rx, &frame, 1) ||
		    memcmp(frame.data, &frames_read, sizeof(frames_read)) != 0)
			cr_assert_fail("frame %u is lost", frames_read);
		rx->ops->release(rx, 1);
	}
}

static void await_step(unsigned int step)
{
	for (unsigned int steps = 0; race_step < step; steps++)
		if (steps > 100000)
			sched_yield();
}

static void *read_at_odd_steps(void *argument)
{
	for (unsigned int step = 1; await_step(step), race_step != UINT_MAX; step += 2) {
		read_numbered(frames_read + 1);
		race_step++;
	}
	return argument;
}

/* The reader is one frame short of an early end, and the writer has come up behind it. */
Test(link, a_reader_may_leave_its_lap_just_as_the_writer_skips_it) {
	uint64_t until_ns = clock_now_ns() + 300 * MILLISECOND;
	const uint32_t long_length = 4096 - RECORD_HEADER;
	pthread_t reader;

	open_both();
	cr_assert_eq(pthread_create(&reader, NULL, read_at_odd_steps, NULL), 0);
	for (unsigned int step = 0; clock_now_ns() < until_ns; step += 2) {
		for (int lap = 0; lap < 2; lap++) {
			for (int i = 0; i < 48 - 3 * lap; i++)
				write_numbered(long_length);
			tx->ops->flush(tx, 0);
			write_numbered(8);
			if (lap)
				break;
			read_numbered(frames_written - 1);
			tx->ops->flush(tx, 0);
		}
		race_step++;
		for (volatile unsigned int delay = step % 1024; delay; delay--)
			continue;
		write_numbered(long_length);
		await_step(step + 2);
		/* A short burst then ends this lap too. */
		for (int burst = 0; burst < 2; burst++) {
			tx->ops->flush(tx, 0);
			read_numbered(frames_written);
			if (!burst)
				write_numbered(8);
		}
	}
	race_step = UINT_MAX;
	pthread_join(reader, NULL);
}

Test(link, the_doorbell_rings_when_asked_for_or_when_frames_lie_unread, .init = open_both) {
	uint64_t check_ns;

	rx->ops->arm(rx, DOORBELL_ALWAYS);
	for (uint64_t number = 0; number < 2; number++) {
		write_frame(number);
		check_ns = tx->ops->flush(tx, SECOND);
		cr_assert_eq(doorbell_rang(), number == 0);
	}
	check_ns = tx->ops->flush(tx, check_ns);
	cr_assert(doorbell_rang());
	tx->ops->flush(tx, check_ns);
	cr_assert_eq(shared_counters.value[COUNTER_DOORBELLS], 2);
}

static void write_answer(uint8_t syndrome)
{
	uint8_t *frame = memset(tx->ops->reserve(tx, 16, FRAME_BARE), 0, 16);

	frame[0] = OP_ACKNOWLEDGE;
	frame[sizeof(struct bth)] = syndrome;
}

Test(link, plain_acks_ring_only_for_a_reader_that_waits_for_them, .init = open_both) {
	for (int burst = 0; burst < 8; burst++) {
		bool waits = burst & 1, nak = burst & 2, request = burst & 4;

		rx->ops->arm(rx, waits ? DOORBELL_ALWAYS : DOORBELL_UNLESS_ACKS);
		write_answer(SYNDROME_ACK_NO_CREDITS);
		write_answer(nak ? SYNDROME_RNR : SYNDROME_ACK_NO_CREDITS);
		if (request)
			memset(tx->ops->reserve(tx, 16, FRAME_BARE), OP_SEND_ONLY, 16);
		tx->ops->flush(tx, 0);
		cr_assert_eq(doorbell_rang(), burst != 0);
		tx->ops->flush(tx, MILLISECOND);
		cr_assert_not(doorbell_rang());
	}
}

Test(link, a_stopped_reader_holds_unreliable_frames_back_only_for_a_while, .init = open_both) {
	struct frame frames[LINK_BURST];
	uint64_t now_ns = 0;

	while (tx->ops->reserve(tx, 4096, 0))
		;
	for (uint64_t next_ns = SECOND; next_ns != NEVER; next_ns = tx->ops->flush(tx, now_ns)) {
		now_ns = next_ns;
		if (now_ns < SECOND + 200 * MILLISECOND)
			cr_assert_null(tx->ops->reserve(tx, 4096, 0));
	}
	cr_assert_eq(now_ns, SECOND + 200 * MILLISECOND);
	cr_assert_null(tx->ops->reserve(tx, 4096, FRAME_RELIABLE));
	cr_assert_not_null(tx->ops->reserve(tx, 4096, 0));
	cr_assert_not_null(tx->ops->reserve(tx, 16, FRAME_RELIABLE));
	cr_assert(!tx->reader->pushes_back(tx));
	rx->ops->release(rx, rx->ops->receive(rx, frames, LINK_BURST));
	cr_assert_not_null(tx->ops->reserve(tx, 4096, 0));
	cr_assert_eq(shared_counters.value[COUNTER_PEER_STALLED], 1);
}

Test(link, the_writer_sees_what_is_unread_until_the_reader_has_gone, .init = open_both) {
	const struct link_reader *reader = tx->reader;
	struct frame frame;
	uint32_t marks[2];

	for (uint64_t number = 0; number < ARRAY_SIZE(marks); number++) {
		write_frame(number);
		marks[number] = reader->mark(tx);
		tx->ops->flush(tx, 0);
	}
	cr_assert(reader->has_unread(tx, marks[0], 0));
	rx->ops->release(rx, rx->ops->receive(rx, &frame, 1));
	cr_assert(!reader->has_unread(tx, marks[0], 0) && reader->has_unread(tx, marks[1], 0));
	for (uint64_t now_ns = SECOND; now_ns != NEVER;)
		now_ns = tx->ops->flush(tx, now_ns);
	cr_assert(reader->has_unread(tx, marks[1], 0));
	rx->shown_acks[LINK_SHOWN_ACKS - 1] = 7;
	rx->ops->close(rx);
	cr_assert_not(reader->has_unread(tx, marks[1], 0));
	cr_assert_eq(reader->shown_acks[LINK_SHOWN_ACKS - 1], 7);
}

Test(link, each_end_learns_that_the_other_has_gone, .init = open_both) {
	cr_assert(shm_tx_alive(tx));
	rx->ops->close(rx);
	cr_assert_not(shm_tx_alive(tx));
	tx->ops->close(tx);
	open_both();
	tx->ops->close(tx);
	cr_assert_not(rx->ops->woken(rx) && rx->ops->woken(rx));
}

Test(link, a_ring_must_be_sealed_and_come_with_a_hello) {
	int unsealed = memfd_create("ring", 0);
	struct hello newer = hello_offer();

	cr_assert_eq(ftruncate(unsealed, sizeof(struct ring)), 0);
	cr_assert_eq(offer(hello_offer(), unsealed), -EPROTO);
	cr_assert_eq(offer(hello_offer(), -1), -EPROTO);
	cr_assert_eq(offer((struct hello){1, HOST_VERSION}, ring_create()), -EPROTO);
	newer.version++;
	cr_assert_eq(offer(newer, ring_create()), 0);
	cr_assert_eq(host_receive(connections[0], &newer, sizeof(newer), NULL), sizeof(newer));
	cr_assert_eq(newer.version, HOST_VERSION);
}

Test(link, scribbling_never_leads_the_reader_outside_the_ring) {
	int fd = ring_create();
	struct ring *ring = ring_map(fd);
	struct frame frames[LINK_BURST];
	const uint8_t *start;
	uint64_t random = 2;

	cr_assert_eq(offer(hello_offer(), fd), 0);
	*ring_header(ring, 0) = 4;
	cr_assert_eq(rx->ops->receive(rx, frames, 1), 1);
	start = frames[0].data - RECORD_HEADER;
	for (uint32_t at = 0; at < RING_BYTES; at += RECORD_HEADER) {
		uint32_t bits = random_next(&random) & ~RECORD_LENGTH_MASK;

		*ring_header(ring, at) = (bits & ~(at % 4096 ? RECORD_ENDS_LAP : 0)) |
					 (1 + random_below(&random, FRAME_MAX));
	}
	for (int look = 0; look < 2000; look++) {
		unsigned int count = rx->ops->receive(rx, frames, LINK_BURST);

		for (unsigned int i = 0; i < count; i++)
			cr_assert(frames[i].data > start &&
				  frames[i].data + frames[i].length <= start + sizeof(ring->bytes));
		rx->ops->release(rx, count);
	}
	memset(ring->bytes, 0xff, sizeof(ring->bytes));
	cr_assert_eq(rx->ops->receive(rx, frames, LINK_BURST), 0);
	cr_assert_eq(shared_counters.value[COUNTER_BAD_RING], 1);
	cr_assert_not(rx->ops->woken(rx));
}

Test(link, the_writer_follows_whichever_kind_of_store_is_faster_now) {
	struct store_choice choice = {0};
	bool streaming = false;

	for (int phase = 0; phase < 4; phase++) {
		bool far = phase % 2;
		unsigned int streamed = 0;

		for (int burst = 0; burst < 1000; burst++) {
			uint64_t plain_ns = far ? 11000 : 2000;

			streaming = store_choice_update(&choice, streaming, 65536,
							streaming ? 5500 : plain_ns);
			streamed += streaming;
		}
		cr_assert(far ? streamed > 850 : streamed < 150, "phase %d: %u", phase, streamed);
	}
}
