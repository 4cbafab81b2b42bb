/* SPDX-License-Identifier: BSD-3-Clause */
/* The reading end of a ring. Whatever the writer stores, every frame lies inside the mapping. */
#include <stdlib.h>

#include "drivers/shm/hello.h"
#include "drivers/shm/reference.h"
#include "drivers/shm/shm.h"
#include "stack/base/counters.h"
#include "stack/base/descriptor.h"
#include "stack/base/invariant.h"

#define HEADERS_AHEAD 6
/* A burst this long is handed over alone, so that its ACK lets the sender go on meanwhile. */
#define BULK_BURST_BYTES (16U * 1024)

struct receiver {
	struct link_rx link;
	struct ring *ring;
	uint32_t position;
	bool streaming; /* the last look found frames too */
	bool broken;
	uint32_t ends[LINK_BURST]; /* the position after each frame of the last receive() */
	struct fetcher fetcher;
};

static struct receiver *receiver_of(struct link_rx *link)
{
	return container_of(link, struct receiver, link);
}

/* Hanging up makes both engines drop the link, and the sender can then offer a new one. */
static COLD void break_link(struct receiver *receiver)
{
	if (receiver->broken)
		return;
	receiver->broken = true;
	count_shared(COUNTER_BAD_RING, 1);
	shutdown(receiver->link.wake_fd, SHUT_RDWR);
}

static void move_to(struct receiver *receiver, uint32_t position)
{
	receiver->position = position;
	receiver->link.next_word = ring_header(receiver->ring, position);
	/* Pairs with the acquire in make_room(). */
	store_release(&receiver->ring->consumed, position);
}

static COLD bool skip(struct receiver *receiver, uint32_t header)
{
	uint32_t offset = (header >> RECORD_FLAGS_SHIFT) * CACHE_LINE;
	uint32_t here = receiver->position % RING_BYTES;

	if ((header & RECORD_LENGTH_MASK) != RECORD_SKIPS || offset <= here ||
	    offset >= RING_BYTES) {
		break_link(receiver);
		return false;
	}
	move_to(receiver, receiver->position + offset - here);
	return true;
}

/* Only a header says where the next one is, so the prefetch guesses that the frames are equally
 * long. */
static NOINLINE uint32_t take_long(struct ring *ring, uint32_t position, uint32_t header,
				   struct frame *frame)
{
	uint32_t size = record_size(position, frame->length);

	frame->data = record_frame(ring, position, frame->length);
	if (!(header & RECORD_ENDS_BURST))
		for (uint32_t ahead = 1; ahead <= HEADERS_AHEAD; ahead++)
			__builtin_prefetch(ring_header(ring, position + (ahead + 1) * size));
	return size;
}

static unsigned int receive(struct link_rx *link, struct frame *frames, unsigned int capacity)
{
	struct receiver *receiver = receiver_of(link);
	struct ring *ring = receiver->ring;
	uint32_t position = receiver->position;
	unsigned int count = 0;

	while (count < capacity) {
		/* Pairs with the release in publish(). */
		uint32_t header = load_acquire(ring_header(ring, position));
		uint32_t length = header & RECORD_LENGTH_MASK;
		struct frame *frame = &frames[count];

		if (!header)
			break;
		for (uint32_t lines = header >> RECORD_LINES_SHIFT, line = 1;
		     unlikely(line <= lines); line++)
			__builtin_prefetch(ring_header(ring, position + line * CACHE_LINE));
		frame->length = length;
		frame->flags = header >> RECORD_FLAGS_SHIFT & RECORD_FLAGS_MASK;
		if (likely(length < RECORD_LONG)) {
			frame->data = record_frame(ring, position, length);
			position = record_next(position, record_size(position, length));
		} else if (length <= FRAME_MAX) {
			position = record_next(position, take_long(ring, position, header, frame));
		} else {
			if (count || !skip(receiver, header))
				break;
			position = receiver->position;
			continue;
		}
		INVARIANT(frame->data >= ring->bytes &&
			  frame->data + length <= ring->bytes + sizeof(ring->bytes));
		if (!(header & RECORD_ENDS_BURST)) {
			receiver->ends[count++] = position;
			continue;
		}
		receiver->ends[count++] = position = burst_next(position, header);
		/* Looking further costs a cache miss, which a lone message should not wait for. */
		if (!receiver->streaming || link->empty_looks ||
		    position - receiver->position >= BULK_BURST_BYTES)
			break;
	}
	receiver->streaming = count;
	return count;
}

static void release(struct link_rx *link, unsigned int count)
{
	if (count)
		move_to(receiver_of(link), receiver_of(link)->ends[count - 1]);
}

static void arm(struct link_rx *link, enum doorbell wanted)
{
	struct ring *ring = receiver_of(link)->ring;

	if (load_relaxed(&ring->wants_doorbell) == wanted)
		return;
	store_relaxed(&ring->wants_doorbell, wanted);
	/* Pairs with the fence in publish(). */
	atomic_thread_fence(memory_order_seq_cst);
}

static bool woken(struct link_rx *link)
{
	return shm_hear(link->wake_fd);
}

static void close_receiver(struct link_rx *link)
{
	descriptor_close(link->wake_fd);
	fetcher_close(&receiver_of(link)->fetcher);
	ring_unmap(receiver_of(link)->ring);
	free(receiver_of(link));
}

int shm_rx_open(const struct shm_end *end, struct link_rx **link)
{
	static const struct link_rx_ops ops = {receive, release, arm, woken, close_receiver};
	struct receiver *receiver;
	struct shm_hello hello;
	struct ring *ring = NULL;
	int fd;
	ssize_t length = host_receive(end->connection, &hello, sizeof(hello), &fd);

	if (length == sizeof(hello) && hello_settle(&hello.hello))
		ring = ring_map(fd);
	descriptor_close(fd);
	if (!ring)
		return length < 0 ? (int)length : -EPROTO;
	receiver = calloc(1, sizeof(*receiver));
	if (!receiver) {
		ring_unmap(ring);
		return -ENOMEM;
	}
	host_send(end->connection, &hello.hello, sizeof(hello.hello), -1);
	receiver->link = (struct link_rx){
		.ops = &ops,
		.peer = end->peer,
		.wake_fd = end->connection,
		.next_word = ring_header(ring, 0),
		.fetcher = &receiver->fetcher.link,
		.shown_acks = ring->shown_acks,
		.recorded = end->capture_id && end->capture_id == hello.capture_id,
	};
	receiver->ring = ring;
	fetcher_open(&receiver->fetcher, ring, end->connection);
	*link = &receiver->link;
	return 0;
}
