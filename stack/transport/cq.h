/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A completion queue: a ring for each engine, so that engines share no writes, and a lock among
 * the threads that poll.
 */
#pragma once

#include <errno.h>

#include "stack/transport/attributes.h"

struct completion {
	uint64_t wr_id;
	uint64_t timestamp_ns;
	_Atomic uint32_t *reclaimed; /* of a send queue: set to `reclaim_to` when this is polled */
	uint32_t reclaim_to;
	uint32_t byte_length;
	__be32 immediate;
	uint32_t qpn;
	uint32_t source_qpn;
	uint8_t status;
	uint8_t opcode;
	uint8_t flags;
	uint8_t sl;
};

struct cq_ring {
	CACHE_ALIGNED _Atomic uint32_t produced;
	struct completion *entries;
	CACHE_ALIGNED uint32_t filled; /* ahead of `produced` by the entries that are deferred */
	bool solicited;		       /* one of those is */
	uint32_t consumed_seen;	       /* so that the engine seldom reads the consumer's line */
	struct cq *cq;		       /* NULL unless there are some */
	struct cq_ring *next_deferred;
	CACHE_ALIGNED _Atomic uint32_t consumed;
};

enum cq_arming {
	CQ_DISARMED,
	CQ_ARMED_SOLICITED,
	CQ_ARMED,
};

struct cq {
	struct cq_attributes attributes; /* its depth is a power of two */
	struct completion *entries;	 /* of all the rings */
	unsigned int ring_count;
	atomic_uint users;
	atomic_bool overrun;
	_Atomic enum cq_arming arming;
	CACHE_ALIGNED struct spinlock lock;
	unsigned int next_ring;
	struct cq_ring rings[];
};

int cq_allocate(struct cq_attributes *attributes, unsigned int engines, struct cq **cq);
void cq_free(struct cq *cq);
/* With every engine held. */
int cq_reallocate(struct cq *cq, uint32_t *depth);

void cq_arm(struct cq *cq, bool solicited_only);

/* Like cq_poll(), but it never runs an engine. -EOVERFLOW follows the last entry of an overrun. */
int cq_take(struct cq *cq, int capacity, struct ibv_wc *completions, uint64_t *timestamps_ns);
/* The same in fewer steps, for a caller that expects an entry. */
int cq_take_one(struct cq *cq, struct ibv_wc *completion, uint64_t *timestamp_ns);

static inline bool cq_looks_empty(const struct cq *cq)
{
	const struct cq_ring *ring = cq->rings;

	do {
		if (load_relaxed(&ring->produced) != load_relaxed(&ring->consumed))
			return false;
	} while (unlikely(++ring < cq->rings + cq->ring_count));
	return true;
}

static inline int cq_empty_result(const struct cq *cq)
{
	return unlikely(load_relaxed(&cq->overrun)) ? -EOVERFLOW : 0;
}

/* The rest is for the holder of the engine whose ring it is. */

/* Drops a queue pair's entries. */
void cq_purge(struct cq *cq, unsigned int ring, uint32_t qpn);

/* Returns whether the queue pairs that use it can go on. */
COLD bool cq_overflow(struct cq *cq);
void cq_notify(struct cq *cq, bool solicited);

/* The entry to fill before cq_publish() or cq_defer(), or NULL if the ring is full. */
static inline struct completion *cq_next(struct cq *cq, unsigned int index)
{
	struct cq_ring *ring = &cq->rings[index];
	uint32_t filled = ring->filled;

	if (unlikely(filled - ring->consumed_seen >= cq->attributes.depth)) {
		/* Pairs with the release in cq_take(). */
		ring->consumed_seen = load_acquire(&ring->consumed);
		if (filled - ring->consumed_seen >= cq->attributes.depth)
			return NULL;
	}
	if (unlikely(load_relaxed(&cq->overrun)))
		return NULL;
	return &ring->entries[filled & (cq->attributes.depth - 1)];
}

/* An error counts as solicited. */
static inline void cq_publish(struct cq *cq, unsigned int index, bool solicited)
{
	struct cq_ring *ring = &cq->rings[index];

	/* Pairs with the acquire in cq_take(). */
	store_release(&ring->produced, ++ring->filled);
	if (cq->attributes.notifier.completion)
		cq_notify(cq, solicited);
}

/* The same, but the entry shows only at cq_publish_deferred(). The ring joins `*deferred`. */
static inline void cq_defer(struct cq *cq, unsigned int index, bool solicited,
			    struct cq_ring **deferred)
{
	struct cq_ring *ring = &cq->rings[index];

	if (!ring->cq) {
		ring->cq = cq;
		ring->solicited = false;
		ring->next_deferred = *deferred;
		*deferred = ring;
	}
	ring->filled++;
	ring->solicited |= solicited;
}

/* Returns the next ring of the list. */
static inline struct cq_ring *cq_publish_deferred(struct cq_ring *ring)
{
	struct cq *cq = ring->cq;

	ring->cq = NULL;
	/* Pairs with the acquire in cq_take(). */
	store_release(&ring->produced, ring->filled);
	if (cq->attributes.notifier.completion)
		cq_notify(cq, ring->solicited);
	return ring->next_deferred;
}
