/* SPDX-License-Identifier: BSD-3-Clause */
/* One queue of the port, as a link in each direction. */
#pragma once

#include "drivers/ethdev/pool.h"
#include "drivers/ethdev/profile.h"

#define QUEUE_BATCH 32

struct port_queue;

/* What the queues of a port have in common. */
struct queue_terms {
	uint16_t port_id;
	const struct profile *profile;
	ethdev_guard *guard;
	/* Drops what the NIC has yet to send. The queue's holder calls it, outside any burst. */
	void (*purge)(const struct port_queue *queue);
};

struct port_queue {
	CACHE_ALIGNED struct link_tx tx;
	struct link_rx rx;
	/* The gate by which the control path shuts bursts out: see queues_shut(). */
	atomic_bool open;
	atomic_bool bursting;
	atomic_bool cut; /* the link is known to be down, and the driver must not be given frames */
	uint16_t port_id;
	uint16_t id;
	struct rte_mempool *pool;
	struct pool_stack *stack;
	uint32_t frame_min;
	uint32_t frame_max;
	/* A burst ends after about this many bytes, so that it is still in the cache when read. */
	uint32_t burst_bytes;

	uint32_t queued_bytes;
	unsigned int queued_count;
	bool last_went_nowhere;
	bool has_chains;	     /* some queued frame reads the application's memory */
	bool nic_has_chains;	     /* the same of a frame that the NIC may not have sent yet */
	bool starved;		     /* the driver has every buffer that could be sent from */
	_Atomic uint64_t stalled_ns; /* since when the port has taken nothing; 0 while it does */
	_Atomic uint64_t discarded;
	_Atomic uint64_t shortages;
	struct rte_mbuf *queued[QUEUE_BATCH];

	unsigned int receive_limit;
	unsigned int received_first;
	unsigned int received_count;
	uint32_t received_flags;
	unsigned int full_bursts; /* in a row */
	unsigned int depth_steps; /* see grows_deep() */
	struct rte_mbuf *received[LINK_BURST];

	struct link_attacher attacher;
	struct link_batcher batcher;
	const struct queue_terms *terms;
	uint8_t nowhere[FRAME_MAX];
};

/* It starts shut. */
void queue_init(struct port_queue *queue, const struct queue_terms *terms, uint16_t id,
		struct rte_mempool *pool);

/* See `park` in struct ethdev_ops. */
void queue_park(struct port_queue *queue, bool parked);

/* Returns once no burst is in the driver, nor will be until the queues are opened. */
void queues_shut(struct port_queue *const *queues, unsigned int count);
void queues_open(struct port_queue *const *queues, unsigned int count);
