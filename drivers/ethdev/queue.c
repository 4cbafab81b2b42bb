/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/queue.h"

#include <linux/membarrier.h>
#include <rte_ethdev.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "drivers/ethdev/chain.h"
#include "stack/base/clock.h"
#include "stack/wire/headers.h"

/* A port that takes nothing for this long is asked whether it has a link, and retried less. */
#define STALL_NS (2 * MILLISECOND)
#define STALLED_RETRY_NS (200 * MICROSECOND)
/* Several times what a full ring takes at 1 Gb/s. */
#define DRAIN_NS (200 * MILLISECOND)
/* Sending leaves this many buffers, with which the driver refills its receive ring. */
#define REFILL_BUFFERS 64
#define ALIGNED_FROM 512
#define DEPTH_STEPS 8
#define BURSTS_PER_DEPTH_CHECK 4

static struct port_queue *sender(struct link_tx *link)
{
	return container_of(link, struct port_queue, tx);
}

static struct port_queue *receiver(struct link_rx *link)
{
	return container_of(link, struct port_queue, rx);
}

static void count_discarded(struct port_queue *queue, unsigned int count)
{
	store_relaxed(&queue->discarded, load_relaxed(&queue->discarded) + count);
}

COLD static void discard(struct port_queue *queue)
{
	rte_pktmbuf_free_bulk(queue->queued, queue->queued_count);
	count_discarded(queue, queue->queued_count);
	queue->queued_count = 0;
	queue->queued_bytes = 0;
	queue->has_chains = false;
	store_relaxed(&queue->stalled_ns, 0);
}

static void leave(struct port_queue *queue)
{
	/* Pairs with the acquire in queues_shut(). */
	store_release(&queue->bursting, false);
}

/*
 * A lock or a fence here would wait, at every burst, for all stores to the peer's cache lines. So
 * the fence between this store and this load is made by queues_shut(), with membarrier().
 */
static bool enter(struct port_queue *queue)
{
	store_relaxed(&queue->bursting, true);
	atomic_signal_fence(memory_order_seq_cst);
	/* Pairs with the release in queues_open(). */
	if (likely(load_acquire(&queue->open)))
		return true;
	leave(queue);
	return false;
}

void queues_shut(struct port_queue *const *queues, unsigned int count)
{
	bool were_open = false;

	for (unsigned int i = 0; i < count; i++)
		were_open |= atomic_exchange(&queues[i]->open, false);
	if (!were_open)
		return;
	syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
	syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
	for (unsigned int i = 0; i < count; i++)
		while (load_acquire(&queues[i]->bursting))
			sched_yield();
}

void queues_open(struct port_queue *const *queues, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		store_release(&queues[i]->open, true);
}

struct burst {
	struct port_queue *queue;
	unsigned int sent;
};

static ALWAYS_INLINE unsigned int transmit(struct port_queue *queue)
{
	return rte_eth_tx_burst(queue->port_id, queue->id, queue->queued, queue->queued_count);
}

static void transmit_guarded(void *argument)
{
	struct burst *burst = argument;

	burst->sent = transmit(burst->queue);
}

/*
 * The application unmapped a payload under the driver, which has sent nothing of this burst. The
 * frames that it had copied by then are on the stack again, from `first_freed` up.
 */
COLD static unsigned int lose_burst(struct port_queue *queue, unsigned int first_freed)
{
	const struct pool_stack *stack = queue->stack;
	unsigned int copied = 0;

	for (unsigned int i = first_freed; i < stack->count; i++)
		copied += stack->buffers[i] == queue->queued[copied];
	rte_pktmbuf_free_bulk(queue->queued + copied, queue->queued_count - copied);
	count_discarded(queue, queue->queued_count);
	return queue->queued_count;
}

static NOINLINE unsigned int transmit_chains(struct port_queue *queue)
{
	unsigned int first_freed = queue->stack->count;
	struct burst burst = {queue, 0};

	if (queue->attacher.needs_dma) {
		queue->nic_has_chains = true;
		return transmit(queue);
	}
	return likely(queue->terms->guard(transmit_guarded, &burst))
		       ? burst.sent
		       : lose_burst(queue, first_freed);
}

static void flatten(struct port_queue *queue)
{
	chains_flatten(queue->queued, queue->queued_count, queue->terms->guard);
	queue->has_chains = false;
}

static void push(struct port_queue *queue)
{
	unsigned int sent = 0;

	if (unlikely(load_relaxed(&queue->cut))) {
		discard(queue);
		return;
	}
	if (likely(enter(queue))) {
		sent = queue->has_chains ? transmit_chains(queue) : transmit(queue);
		leave(queue);
	}
	queue->queued_count -= sent;
	queue->queued_bytes = 0;
	if (sent)
		store_relaxed(&queue->stalled_ns, 0);
	if (unlikely(queue->queued_count))
		memmove(queue->queued, queue->queued + sent, queue->queued_count * sizeof(void *));
	/* What stays behind outlasts this hold of the engine, and so perhaps its region. */
	if (queue->has_chains)
		flatten(queue);
}

/* For a frame that cannot be sent, such as an oversized one: refusing it would block the rest. */
COLD static uint8_t *reserve_nowhere(struct port_queue *queue)
{
	count_discarded(queue, 1);
	queue->last_went_nowhere = true;
	return queue->nowhere;
}

/*
 * A driver frees what it has sent only inside a burst, and some keep more than their ring's worth.
 * With nothing left to send from there would never be another, so this makes an empty one.
 */
COLD static bool reap(struct port_queue *queue)
{
	bool was_starved = queue->starved;

	if (enter(queue)) {
		rte_eth_tx_done_cleanup(queue->port_id, queue->id, 0);
		rte_eth_tx_burst(queue->port_id, queue->id, queue->queued, 0);
		leave(queue);
	}
	if (!was_starved)
		store_relaxed(&queue->shortages, load_relaxed(&queue->shortages) + 1);
	queue->starved = queue->stack->count <= REFILL_BUFFERS;
	return !queue->starved;
}

/* Returns how many more frames the queue and the pool have room for. */
static ALWAYS_INLINE unsigned int make_room(struct port_queue *queue)
{
	if (queue->queued_count == QUEUE_BATCH || queue->queued_bytes >= queue->burst_bytes)
		push(queue);
	if (unlikely(queue->stack->count <= REFILL_BUFFERS) && !reap(queue))
		return 0;
	return MIN(QUEUE_BATCH - queue->queued_count, queue->stack->count - REFILL_BUFFERS);
}

/* A long frame's ICRC starts a cache line. A full payload then does too, and is copied faster. */
static ALWAYS_INLINE uint8_t *prepare(struct rte_mbuf *buffer, uint32_t length, uint32_t shortest)
{
	uint8_t *frame = pool_reuse(buffer);

	if (length >= ALIGNED_FROM) {
		buffer->data_off -= (length - ICRC_LENGTH) % CACHE_LINE;
		frame = rte_pktmbuf_mtod(buffer, uint8_t *);
	} else if (unlikely(length < shortest)) {
		length = shortest;
		memset(frame, 0, ETH_ZLEN);
	}
	buffer->data_len = length;
	buffer->pkt_len = length;
	return frame;
}

static uint8_t *reserve(struct link_tx *link, uint32_t length, uint32_t flags UNUSED)
{
	struct port_queue *queue = sender(link);
	struct rte_mbuf *buffer;
	uint8_t *frame;

	if (unlikely(length > queue->frame_max))
		return reserve_nowhere(queue);
	if (unlikely(!make_room(queue)))
		return NULL;
	buffer = queue->stack->buffers[--queue->stack->count];
	frame = prepare(buffer, length, queue->frame_min);
	queue->queued[queue->queued_count++] = buffer;
	queue->queued_bytes += length;
	queue->last_went_nowhere = false;
	return frame;
}

static unsigned int reserve_many(struct link_tx *link, const uint32_t *lengths, uint8_t **frames,
				 unsigned int count)
{
	struct port_queue *queue = sender(link);
	unsigned int room = make_room(queue);
	void *const *top = queue->stack->buffers + queue->stack->count;
	struct rte_mbuf **queued = queue->queued + queue->queued_count;
	uint32_t bytes = queue->queued_bytes;
	const uint32_t most_bytes = queue->burst_bytes;
	const uint32_t shortest = queue->frame_min;
	const uint32_t longest = queue->frame_max;
	size_t taken = 0;

	if (unlikely(*lengths > longest)) {
		*frames = reserve_nowhere(queue);
		return 1;
	}
	for (count = MIN(count, room); taken < count && bytes < most_bytes; taken++) {
		struct rte_mbuf *buffer = *--top;
		uint32_t length = lengths[taken];

		if (unlikely(length > longest))
			break;
		queued[taken] = buffer;
		frames[taken] = prepare(buffer, length, shortest);
		bytes += length;
	}
	queue->stack->count -= taken;
	queue->queued_count += taken;
	queue->queued_bytes = bytes;
	queue->last_went_nowhere = false;
	return taken;
}

static void cancel(struct link_tx *link)
{
	struct port_queue *queue = sender(link);
	struct rte_mbuf *buffer;

	if (queue->last_went_nowhere)
		return;
	buffer = queue->queued[--queue->queued_count];
	queue->queued_bytes -= MIN(buffer->data_len, queue->queued_bytes);
	rte_pktmbuf_free(buffer);
}

static void attach(struct link_tx *link, uint8_t *hole, const struct link_payload *payload)
{
	struct port_queue *queue = sender(link);

	if (unlikely(queue->last_went_nowhere))
		return;
	chain_make(queue->queued[queue->queued_count - 1], hole, payload, queue->terms->guard);
	queue->has_chains = true;
}

/* The descriptor at the greatest offset is the one that was filled last. A shut port is stopped. */
static bool nic_is_sending(struct port_queue *queue)
{
	bool sending;

	if (!enter(queue))
		return false;
	sending = rte_eth_tx_descriptor_status(queue->port_id, queue->id,
					       queue->terms->profile->transmit_ring - 1) !=
		  RTE_ETH_TX_DESC_DONE;
	leave(queue);
	return sending;
}

static void recall(struct link_tx *link)
{
	struct port_queue *queue = sender(link);
	uint64_t give_up_ns = clock_now_ns() + DRAIN_NS;

	flatten(queue);
	while (queue->nic_has_chains && nic_is_sending(queue)) {
		if (clock_now_ns() > give_up_ns) {
			queue->terms->purge(queue);
			break;
		}
		cpu_relax();
	}
	queue->nic_has_chains = false;
}

/* A full port pushes back. One with no link loses frames as a pulled cable does. */
COLD static uint64_t wait_for_room(struct port_queue *queue, uint64_t now_ns)
{
	struct rte_eth_link link = {.link_status = RTE_ETH_LINK_DOWN};

	if (!load_relaxed(&queue->stalled_ns))
		store_relaxed(&queue->stalled_ns, now_ns);
	if (now_ns < load_relaxed(&queue->stalled_ns) + STALL_NS)
		return 0;
	if (enter(queue)) {
		if (rte_eth_link_get_nowait(queue->port_id, &link))
			link.link_status = RTE_ETH_LINK_DOWN;
		leave(queue);
	}
	if (link.link_status == RTE_ETH_LINK_UP)
		return now_ns + STALLED_RETRY_NS;
	discard(queue);
	return NEVER;
}

static uint64_t flush(struct link_tx *link, uint64_t now_ns)
{
	struct port_queue *queue = sender(link);

	if (queue->queued_count)
		push(queue);
	if (likely(!queue->queued_count && !queue->starved))
		return NEVER;
	if (!queue->queued_count && reap(queue)) {
		store_relaxed(&queue->stalled_ns, 0);
		return 0;
	}
	return wait_for_room(queue, now_ns);
}

static bool holds_more_than(const struct port_queue *queue, unsigned int frames)
{
	return rte_eth_rx_descriptor_status(queue->port_id, queue->id, frames) ==
	       RTE_ETH_RX_DESC_DONE;
}

/*
 * Whether senders are to be slowed: each time that the ring has grown by another step. A ring that
 * is deep but draining needs no more of that, and DCQCN would take long to give the rate back.
 * Asking is dear on mlx5, so it is done seldom. With a driver that cannot say, they never are.
 */
static bool grows_deep(struct port_queue *queue, unsigned int count)
{
	const struct profile *profile = queue->terms->profile;
	unsigned int step = profile->congested_depth / DEPTH_STEPS;
	unsigned int depth = profile->congested_depth + queue->depth_steps * step;

	if (count < LINK_BURST)
		queue->depth_steps = queue->full_bursts = 0;
	if (count < LINK_BURST || !step || ++queue->full_bursts % BURSTS_PER_DEPTH_CHECK)
		return false;
	if (holds_more_than(queue, depth)) {
		queue->depth_steps += queue->depth_steps < DEPTH_STEPS - 1;
		return true;
	}
	queue->depth_steps -= queue->depth_steps && !holds_more_than(queue, depth - 2 * step);
	return false;
}

static void poll_port(struct port_queue *queue)
{
	unsigned int count = 0;

	if (unlikely(queue->stack->count < REFILL_BUFFERS))
		reap(queue);
	if (likely(enter(queue))) {
		count = rte_eth_rx_burst(queue->port_id, queue->id, queue->received,
					 queue->receive_limit);
		queue->received_flags = grows_deep(queue, count) ? FRAME_CONGESTED : 0;
		leave(queue);
	}
	queue->received_first = 0;
	queue->received_count = count;
	/* The last frame is the best guess at the size of the next. */
	if (count) {
		uint32_t length = queue->received[count - 1]->data_len;

		queue->receive_limit = likely(length * LINK_BURST <= queue->burst_bytes)
					       ? LINK_BURST
					       : queue->burst_bytes / length + 1;
	}
}

static unsigned int receive(struct link_rx *link, struct frame *frames, unsigned int capacity)
{
	struct port_queue *queue = receiver(link);
	struct rte_mbuf *const *buffers;
	unsigned int count;
	uint32_t flags;

	/* Vector receive paths want whole bursts, whatever the caller has room for. */
	if (likely(!queue->received_count))
		poll_port(queue);
	count = MIN(capacity, queue->received_count);
	buffers = queue->received + queue->received_first;
	flags = queue->received_flags;
#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++) {
		const struct rte_mbuf *buffer = buffers[i];
		const uint8_t *data = rte_pktmbuf_mtod(buffer, uint8_t *);
		bool summed = (buffer->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) ==
			      RTE_MBUF_F_RX_IP_CKSUM_GOOD;

		frames[i] = (struct frame){data, buffer->data_len,
					   summed ? flags | FRAME_SUMMED : flags};
		rte_prefetch0(data);
		rte_prefetch0(data + CACHE_LINE);
	}
	return count;
}

static ALWAYS_INLINE bool is_plain(const struct rte_mbuf *buffer, const struct rte_mempool *pool)
{
	return buffer->nb_segs == 1 && buffer->refcnt == 1 && buffer->pool == pool &&
	       RTE_MBUF_DIRECT(buffer);
}

static void release(struct link_rx *link, unsigned int count)
{
	struct port_queue *queue = receiver(link);
	struct rte_mbuf **buffers = queue->received + queue->received_first;
	void **top = queue->stack->buffers + queue->stack->count;
	const struct rte_mempool *pool = queue->pool;
	size_t plain = 0;

	for (; plain < count && likely(is_plain(buffers[plain], pool)); plain++)
		top[plain] = buffers[plain];
	queue->stack->count += plain;
	if (unlikely(plain < count))
		rte_pktmbuf_free_bulk(buffers + plain, count - plain);
	queue->received_first += count;
	queue->received_count -= count;
}

/* A queue lasts as long as its port, which is as long as the process. */
static void close_sender(struct link_tx *link UNUSED)
{
}

static void close_receiver(struct link_rx *link UNUSED)
{
}

static uint8_t *reserve_parked(struct link_tx *link, uint32_t length UNUSED, uint32_t flags UNUSED)
{
	return reserve_nowhere(sender(link));
}

static uint64_t flush_parked(struct link_tx *link UNUSED, uint64_t now_ns UNUSED)
{
	return NEVER;
}

static unsigned int receive_parked(struct link_rx *link UNUSED, struct frame *frames UNUSED,
				   unsigned int capacity UNUSED)
{
	return 0;
}

static const struct link_tx_ops tx_ops = {reserve, cancel, flush, close_sender};
static const struct link_rx_ops rx_ops = {
	.receive = receive, .release = release, .close = close_receiver};

/* With operations of its own for this, a running queue has nothing to test. */
void queue_park(struct port_queue *queue, bool parked)
{
	static const struct link_tx_ops parked_tx_ops = {reserve_parked, cancel, flush_parked,
							 close_sender};
	static const struct link_rx_ops parked_rx_ops = {
		.receive = receive_parked, .release = release, .close = close_receiver};

	if (parked && queue->tx.ops == &tx_ops) {
		recall(&queue->tx);
		discard(queue);
		release(&queue->rx, queue->received_count);
		queue->starved = false;
	}
	queue->batcher.link = parked ? NULL : &queue->tx;
	queue->tx.ops = parked ? &parked_tx_ops : &tx_ops;
	queue->rx.ops = parked ? &parked_rx_ops : &rx_ops;
}

void queue_init(struct port_queue *queue, const struct queue_terms *terms, uint16_t id,
		struct rte_mempool *pool)
{
	const struct profile *profile = terms->profile;

	*queue = (struct port_queue){
		.tx = {.ops = &tx_ops,
		       .attacher = profile->reader == READER_NONE ? NULL : &queue->attacher,
		       .batcher = &queue->batcher,
		       .hangup_fd = -1},
		.rx = {.ops = &rx_ops, .wake_fd = -1},
		.port_id = terms->port_id,
		.id = id,
		.pool = pool,
		.stack = pool->pool_data,
		.frame_min = profile->frame_min,
		.frame_max = rte_pktmbuf_data_room_size(pool) - RTE_PKTMBUF_HEADROOM,
		.burst_bytes = profile->burst_bytes,
		.receive_limit = LINK_BURST,
		.attacher = {&queue->tx, profile->reader == READER_NIC, attach, recall},
		.batcher = {&queue->tx, reserve_many},
		.terms = terms,
	};
}
