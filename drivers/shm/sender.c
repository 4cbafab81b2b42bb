/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The writing end of a ring. It makes no system call while the reader keeps up. It rings the
 * doorbell when the reader asked for that before sleeping, or has left frames unread for a while:
 * a program that stops polling gives no notice.
 */
#include <poll.h>
#include <stdlib.h>

#include "drivers/shm/copy_choice.h"
#include "drivers/shm/hello.h"
#include "drivers/shm/reference.h"
#include "drivers/shm/shm.h"
#include "drivers/shm/store_choice.h"
#include "stack/base/clock.h"
#include "stack/base/counters.h"
#include "stack/base/descriptor.h"
#include "stack/base/invariant.h"
#include "stack/base/log.h"
#include "stack/mem/copy.h"
#include "stack/wire/opcode.h"

/* A full ring pushes back, so the window only has to be large. */
#define WINDOW 65536
/* On the way to a port, ACKs queue behind data, so a slow holder is given only this much of that.
 */
#define OUTBOUND_QUEUE_FRAMES 64
/* Bulk leaves this much of the ring free, so that ACKs and NAKs seldom wait for room. */
#define ACK_ROOM_BYTES 8192
#define WRITE_AHEAD (16 * CACHE_LINE)
/* Long payloads may be written with non-temporal stores, so only their headers are prefetched. */
#define HEADERS_AHEAD 4
/* A doorbell itself preempts the reader. This is longer than that, or each would cause another. */
#define UNREAD_NS (50 * MICROSECOND)
/*
 * A ring that stays full this long drops unreliable frames, as a wire would, so that a datagram for
 * a stopped process does not hold up those behind it.
 */
#define STALL_NS (200 * MILLISECOND)

struct sender {
	struct link_tx link;
	struct link_reader reader;
	struct ring *ring;
	uint32_t flags;
	uint32_t position;     /* of the next record */
	uint32_t limit;	       /* no record may end past this */
	uint32_t published;    /* where the burst that is being written starts */
	uint32_t first_header; /* of that burst, withheld until it is complete */
	uint32_t last;	       /* the newest record */
	uint32_t before_last;
	uint32_t cleared; /* a header ahead that is known to be zero */
	/* While the reader is in a lap that was ended early: the next, and the offset of that end.
	 */
	uint32_t lap;
	uint32_t unused_from;

	uint64_t long_frames_ns; /* when the burst got its first long frame, or 0 */
	uint32_t referred_bytes; /* that the burst stands for */
	struct store_choice stores;

	uint32_t consumed_seen;
	uint32_t newest_burst;
	uint64_t unread_since_ns;
	bool doorbell_rung;
	bool stalled;
	bool discarded; /* the newest frame went to `discard` */
	struct link_referrer referrer;
	struct copy_choice copies;
	struct referred referred;
	uint8_t discard[FRAME_MAX];
};

static struct sender *sender_of(struct link_tx *link)
{
	return container_of(link, struct sender, link);
}

/* A burst's end needs up to a line of padding, and the line after it for the zero header. */
static uint32_t limit_for(uint32_t consumed)
{
	return consumed + RING_BYTES - 2 * CACHE_LINE;
}

static bool fits(const struct sender *sender, uint32_t size)
{
	return (int32_t)(sender->limit - sender->position - size) >= 0;
}

static uint32_t read_consumed(struct sender *sender)
{
	/* Pairs with the reader's release. A lie here harms only the reader's own frames. */
	uint32_t consumed = load_acquire(&sender->ring->consumed);

	referred_prune(&sender->referred, consumed);
	return consumed;
}

static void publish(struct sender *sender);

static COLD void skip_unread_lap(struct sender *sender)
{
	uint32_t header;

	if (sender->position != sender->published)
		publish(sender);
	/* That looks at the reader again, which may have left its lap by now. */
	if (!sender->unused_from)
		return;
	header = RECORD_SKIPS | sender->unused_from / CACHE_LINE << RECORD_FLAGS_SHIFT;
	store_relaxed(ring_header(sender->ring, sender->unused_from), 0);
	/* Pairs with the reader's acquire. */
	store_release(ring_header(sender->ring, sender->position), header);
	sender->position = sender->published = sender->cleared = sender->lap + sender->unused_from;
}

static void find_limit(struct sender *sender)
{
	uint32_t consumed = read_consumed(sender);

	if ((int32_t)(consumed - sender->lap) >= 0)
		sender->unused_from = 0;
	sender->limit = limit_for(sender->unused_from && sender->position - sender->lap >=
								 sender->unused_from
					  ? sender->lap
					  : consumed);
}

static bool make_room(struct sender *sender, uint32_t size)
{
	find_limit(sender);
	sender->discarded = false;
	if (!fits(sender, size) && sender->position - sender->lap < sender->unused_from) {
		skip_unread_lap(sender);
		find_limit(sender);
	}
	if (!fits(sender, size))
		return false;
	sender->stalled &= load_relaxed(&sender->ring->consumed) == sender->consumed_seen;
	return true;
}

static COLD uint8_t *discard(struct sender *sender)
{
	count_shared(COUNTER_PEER_STALLED, 1);
	sender->discarded = true;
	sender->limit = sender->position;
	return sender->discard;
}

static ALWAYS_INLINE uint8_t *add_record(struct sender *sender, uint32_t length, uint32_t flags)
{
	uint32_t position = sender->position;
	uint32_t header = length | ((flags & ~FRAME_RELIABLE) | sender->flags)
					   << RECORD_FLAGS_SHIFT;
	uint32_t size = record_size(position, length);
	uint8_t *frame = record_frame(sender->ring, position, length);

	INVARIANT(position % RECORD_HEADER == 0 && fits(sender, size));
	INVARIANT(frame + length <= sender->ring->bytes + sizeof(sender->ring->bytes));
	if (position == sender->published)
		sender->first_header = header;
	else
		store_relaxed(ring_header(sender->ring, position), header);
	sender->before_last = sender->last;
	sender->last = position;
	sender->position = record_next(position, size);
	/* The line ahead is in the reader's cache, and a store that misses delays all later stores.
	 */
	prefetch_for_write(ring_header(
		sender->ring,
		position + (length < RECORD_LONG ? WRITE_AHEAD : HEADERS_AHEAD * size)));
	return frame;
}

static bool queue_is_short(struct sender *sender, uint32_t size)
{
	uint32_t spare = RING_BYTES - OUTBOUND_QUEUE_FRAMES * size;

	return fits(sender, spare) || (make_room(sender, size) && fits(sender, spare));
}

static NOINLINE uint8_t *reserve_any(struct sender *sender, uint32_t length, uint32_t flags)
{
	uint32_t size = record_size(sender->position, length);
	uint32_t needed = size + (length >= RECORD_LONG ? ACK_ROOM_BYTES : 0);

	if (unlikely(!fits(sender, needed)) && !make_room(sender, needed))
		return sender->stalled && !(flags & FRAME_RELIABLE) ? discard(sender) : NULL;
	if (sender->flags & FRAME_OUTBOUND && flags & FRAME_RELIABLE && length >= RECORD_LONG &&
	    !queue_is_short(sender, size))
		return NULL;
	if (length >= RECORD_LONG && !sender->long_frames_ns)
		sender->long_frames_ns = clock_now_ns();
	return add_record(sender, length, flags);
}

static uint8_t *reserve(struct link_tx *link, uint32_t length, uint32_t flags)
{
	struct sender *sender = sender_of(link);

	if (length < RECORD_LONG && likely(fits(sender, RECORD_LONG + RECORD_HEADER)))
		return add_record(sender, length, flags);
	return reserve_any(sender, length, flags);
}

static void cancel(struct link_tx *link)
{
	struct sender *sender = sender_of(link);

	if (sender->discarded)
		return;
	sender->cleared = sender->published;
	sender->position = sender->last;
	sender->last = sender->before_last;
}

static COLD void ask_reader_to_try(struct sender *sender)
{
	uint8_t *frame =
		reserve(&sender->link, REFERENCE_FRAME_LENGTH, FRAME_RELIABLE | FRAME_REFERS);

	if (!frame)
		return;
	memset(frame, 0, REFERENCE_FRAME_LENGTH);
	store_relaxed(&reference_in(frame)->address, (uintptr_t)&sender->ring->token);
	if (!referred_open(&sender->referred))
		cancel(&sender->link);
}

static int refer(struct link_tx *link, const uint8_t *bth, const uint8_t *payload, uint32_t length)
{
	struct sender *sender = sender_of(link);
	enum fetching fetching = load_relaxed(&sender->ring->fetching);
	uint8_t *frame;

	if (unlikely(fetching != FETCHING_WORKS || !sender->referred.aside)) {
		if (fetching == FETCHING_UNTRIED && !sender->referred.aside)
			ask_reader_to_try(sender);
		return -EOPNOTSUPP;
	}
	if (!referred_have_room(&sender->referred, length)) {
		read_consumed(sender);
		if (!referred_have_room(&sender->referred, length))
			return -EAGAIN;
	}
	frame = reserve(link, REFERENCE_FRAME_LENGTH, FRAME_RELIABLE | FRAME_REFERS);
	if (!frame)
		return -EAGAIN;
	memcpy(frame, bth, sizeof(struct bth));
	referred_add(&sender->referred, sender->ring, sender->last, payload, length);
	sender->referred_bytes += length;
	sender->long_frames_ns = sender->long_frames_ns ?: clock_now_ns();
	return 0;
}

static bool references_are_pending(struct link_tx *link)
{
	struct sender *sender = sender_of(link);

	read_consumed(sender);
	return sender->referred.first != sender->referred.end;
}

static void recall(struct link_tx *link)
{
	if (references_are_pending(link))
		referred_recall(&sender_of(link)->referred, sender_of(link)->ring);
}

static COLD void ring_doorbell(struct sender *sender)
{
	int saved_errno = errno;

	count_shared(COUNTER_DOORBELLS, 1);
	host_send(sender->link.hangup_fd, "", 1, -1);
	sender->doorbell_rung = true;
	errno = saved_errno;
}

/* The reader could have changed the records, but would only cheat itself of a doorbell. */
static bool burst_is_only_acks(struct sender *sender)
{
	const uint32_t length = sizeof(struct bth) + sizeof(uint32_t);

	for (uint32_t at = sender->newest_burst; (int32_t)(sender->last - at) >= 0;
	     at = record_next(at, record_size(at, length))) {
		uint32_t header = load_relaxed(ring_header(sender->ring, at));
		const uint8_t *frame = record_frame(sender->ring, at, length);

		if ((header & RECORD_LENGTH_MASK) != length ||
		    !(header >> RECORD_FLAGS_SHIFT & FRAME_BARE) || frame[0] != OP_ACKNOWLEDGE ||
		    (frame[sizeof(struct bth)] & SYNDROME_KIND_MASK) != SYNDROME_ACK)
			return false;
	}
	return true;
}

static COLD void ring_if_wanted(struct sender *sender, enum doorbell wanted)
{
	if ((wanted != DOORBELL_UNLESS_ACKS || !burst_is_only_acks(sender)) &&
	    atomic_exchange(&sender->ring->wants_doorbell, DOORBELL_NONE))
		ring_doorbell(sender);
}

/* Whether to wrap early, at SHORT_LAP_BYTES. The start of the ring must be mostly free for that. */
static bool lap_can_end(struct sender *sender)
{
	uint32_t offset = sender->position % RING_BYTES;

	if (likely(offset < SHORT_LAP_BYTES) ||
	    sender->position - sender->published >= RECORD_LONG * 4)
		return false;
	find_limit(sender);
	if (!fits(sender, RING_BYTES - offset + SHORT_LAP_BYTES / 2))
		return false;
	sender->lap = sender->position + RING_BYTES - offset;
	sender->unused_from = align_up(offset, CACHE_LINE) % RING_BYTES;
	return true;
}

static void choose_copy(struct sender *sender, uint32_t bytes, uint64_t now_ns)
{
	const uint32_t *ns_per_mib = sender->copies.ns_per_mib;
	struct link_tx *link = &sender->link;
	bool referred = link->wants_references;

	link->wants_references = copy_choice_update(&sender->copies, referred, bytes, now_ns) &&
				 load_relaxed(&sender->ring->fetching) != FETCHING_REFUSED;
	if (unlikely(referred != link->wants_references) && sender->referred.aside)
		log_debug("bulk to process %d: a MiB takes %u ns by the ring, %u by a single copy",
			  link->peer, ns_per_mib[0], ns_per_mib[1]);
}

static void finish_long_frames(struct sender *sender)
{
	uint32_t bytes = sender->position - sender->published;
	struct link_tx *link = &sender->link;

	copy_fence();
	if (bytes + sender->referred_bytes >= TIMED_BURST_BYTES) {
		uint64_t now_ns = clock_now_ns();

		if (!sender->referred_bytes)
			link->wants_streaming =
				store_choice_update(&sender->stores, link->wants_streaming, bytes,
						    now_ns - sender->long_frames_ns);
		choose_copy(sender, bytes + sender->referred_bytes, now_ns);
	}
	sender->long_frames_ns = 0;
	sender->referred_bytes = 0;
}

static void publish(struct sender *sender)
{
	struct ring *ring = sender->ring;
	uint32_t lines = (sender->position - sender->published - 1) / CACHE_LINE;
	uint32_t header = sender->first_header | MIN(lines, RECORD_LINES_MAX) << RECORD_LINES_SHIFT;
	uint32_t ending = RECORD_ENDS_BURST | (lap_can_end(sender) ? RECORD_ENDS_LAP : 0);
	enum doorbell wanted;

	INVARIANT(sender->published % CACHE_LINE == 0);
	if (sender->long_frames_ns)
		finish_long_frames(sender);
	if (sender->last == sender->published) {
		header |= ending;
	} else {
		_Atomic uint32_t *last = ring_header(ring, sender->last);

		store_relaxed(last, load_relaxed(last) | ending);
	}
	sender->position = burst_next(sender->position, ending);
	if (sender->position != sender->cleared)
		store_relaxed(ring_header(ring, sender->position), 0);
	/* Pairs with the reader's acquire. */
	store_release(ring_header(ring, sender->published), header);
	sender->newest_burst = sender->published;
	sender->published = sender->position;
	sender->doorbell_rung = false;
	/* Pairs with the fence in arm(): the reader sees the burst, or we see its wish. */
	atomic_thread_fence(memory_order_seq_cst);
	wanted = load_relaxed(&ring->wants_doorbell);
	if (unlikely(wanted))
		ring_if_wanted(sender, wanted);
	/* After a one-line burst, zero the next one's end now, so that it too writes only one line.
	 */
	if (!lines && fits(sender, CACHE_LINE)) {
		sender->cleared = sender->position + CACHE_LINE;
		store_relaxed(ring_header(ring, sender->cleared), 0);
	} else {
		sender->cleared = sender->position;
	}
}

static uint64_t check_reader(struct sender *sender, uint64_t now_ns)
{
	uint32_t consumed = load_relaxed(&sender->ring->consumed);
	uint64_t unread_ns;

	if (consumed == sender->published || sender->stalled)
		return NEVER;
	/* It has asked since any other frame was sent, so only ACKs are left, which can wait. */
	if (load_relaxed(&sender->ring->wants_doorbell) == DOORBELL_UNLESS_ACKS)
		return NEVER;
	if (consumed != sender->consumed_seen && consumed != sender->newest_burst)
		sender->unread_since_ns = now_ns;
	sender->consumed_seen = consumed;
	unread_ns = now_ns - sender->unread_since_ns;
	if (unread_ns >= UNREAD_NS && !sender->doorbell_rung)
		ring_doorbell(sender);
	sender->stalled = unread_ns >= STALL_NS;
	return sender->unread_since_ns + MIN(MAX(2 * unread_ns, UNREAD_NS), STALL_NS);
}

static uint64_t flush(struct link_tx *link, uint64_t now_ns)
{
	struct sender *sender = sender_of(link);

	if (sender->position == sender->published)
		return check_reader(sender, now_ns);
	publish(sender);
	sender->unread_since_ns = now_ns;
	return now_ns + UNREAD_NS;
}

static uint32_t mark(struct link_tx *link)
{
	return sender_of(link)->position;
}

static bool has_hung_up(const struct sender *sender)
{
	struct pollfd connection = {.fd = sender->link.hangup_fd};
	int saved_errno = errno;
	bool hung_up = poll(&connection, 1, 0) > 0;

	errno = saved_errno;
	return hung_up;
}

/* A reader that lies about its position only keeps its own connections waiting. */
static bool has_unread(struct link_tx *link, uint32_t until, uint64_t now_ns UNUSED)
{
	const struct sender *sender = sender_of(link);
	uint32_t consumed = load_acquire(&sender->ring->consumed);

	return until - consumed - 1 < sender->position - consumed &&
	       !(sender->stalled && has_hung_up(sender));
}

static bool pushes_back(struct link_tx *link)
{
	const uint32_t most = FRAME_MAX + 2 * CACHE_LINE + ACK_ROOM_BYTES;
	struct sender *sender = sender_of(link);

	return !fits(sender, most) && !make_room(sender, most) && !sender->stalled;
}

static void close_sender(struct link_tx *link)
{
	descriptor_close(link->hangup_fd);
	referred_close(&sender_of(link)->referred);
	ring_unmap(sender_of(link)->ring);
	free(sender_of(link));
}

static int offer_ring(const struct shm_end *end, struct ring **ring)
{
	struct shm_hello hello = {hello_offer(), end->capture_id};
	int fd = ring_create();
	int error;

	if (fd < 0)
		return fd;
	*ring = ring_map(fd);
	error = *ring ? host_send(end->connection, &hello, sizeof(hello), fd) : -ENOMEM;
	descriptor_close(fd);
	if (error && *ring)
		ring_unmap(*ring);
	return error;
}

int shm_tx_open(const struct shm_end *end, uint32_t flags, struct link_tx **link)
{
	static const struct link_tx_ops ops = {reserve, cancel, flush, close_sender};
	struct sender *sender = calloc(1, sizeof(*sender));
	int error = sender ? offer_ring(end, &sender->ring) : -ENOMEM;

	if (error) {
		free(sender);
		return error;
	}
	sender->reader = (struct link_reader){&sender->link, mark, has_unread, pushes_back,
					      sender->ring->shown_acks};
	sender->referrer =
		(struct link_referrer){&sender->link, refer, recall, references_are_pending};
	sender->link = (struct link_tx){
		.ops = &ops,
		.reader = &sender->reader,
		.referrer = &sender->referrer,
		.window = WINDOW,
		.takes_bare = !(flags & FRAME_OUTBOUND),
		.peer = end->peer,
		.hangup_fd = end->connection,
	};
	sender->flags = flags;
	sender->limit = limit_for(0);
	*link = &sender->link;
	return 0;
}

bool shm_tx_alive(struct link_tx *link)
{
	return shm_hear(link->hangup_fd);
}
