/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/cq.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/invariant.h"
#include "stack/base/log.h"
#include "stack/transport/limits.h"

static int settle_depth(uint32_t *depth)
{
	if (*depth < 1 || *depth > LIMIT_CQ_DEPTH)
		return refuse(EINVAL, "cqe %u is not from 1 to max_cqe %u", *depth, LIMIT_CQ_DEPTH);
	*depth = round_up_to_power_of_two(*depth);
	return 0;
}

/* One allocation serves all the rings. Pages that no engine uses are never touched. */
static struct completion *allocate_entries(unsigned int rings, uint32_t depth)
{
	return calloc((size_t)rings * depth, sizeof(struct completion));
}

int cq_allocate(struct cq_attributes *attributes, unsigned int engines, struct cq **cq)
{
	size_t size = sizeof(struct cq) + engines * sizeof(struct cq_ring);
	int error = settle_depth(&attributes->depth);
	struct completion *entries;
	struct cq *created;

	if (error)
		return error;
	created = aligned_alloc(CACHE_LINE, size);
	entries = allocate_entries(engines, attributes->depth);
	if (!created || !entries) {
		free(created);
		free(entries);
		return -ENOMEM;
	}
	memset(created, 0, size);
	created->attributes = *attributes;
	created->entries = entries;
	created->ring_count = engines;
	for (size_t i = 0; i < engines; i++)
		created->rings[i].entries = entries + i * attributes->depth;
	*cq = created;
	return 0;
}

void cq_free(struct cq *cq)
{
	free(cq->entries);
	free(cq);
}

static struct completion *entry_at(const struct cq *cq, const struct cq_ring *ring, uint32_t index)
{
	return &ring->entries[index & (cq->attributes.depth - 1)];
}

static int move_entries(struct cq *cq, uint32_t asked, uint32_t depth)
{
	struct completion *entries;
	uint32_t waiting = 0;

	for (size_t i = 0; i < cq->ring_count; i++)
		waiting += cq->rings[i].produced - cq->rings[i].consumed;
	if (asked < waiting)
		return refuse(EINVAL, "resize: cqe %u is below the %u waiting", asked, waiting);
	entries = allocate_entries(cq->ring_count, depth);
	if (!entries)
		return -ENOMEM;
	for (size_t i = 0; i < cq->ring_count; i++) {
		struct cq_ring *ring = &cq->rings[i];

		for (uint32_t index = ring->consumed; index != ring->produced; index++)
			entries[i * depth + (index & (depth - 1))] = *entry_at(cq, ring, index);
		ring->entries = entries + i * depth;
	}
	cq->attributes.depth = depth;
	free(cq->entries);
	cq->entries = entries;
	return 0;
}

int cq_reallocate(struct cq *cq, uint32_t *depth)
{
	uint32_t asked = *depth;
	int error = settle_depth(depth);

	if (error)
		return error;
	spin_lock(&cq->lock);
	error = move_entries(cq, asked, *depth);
	spin_unlock(&cq->lock);
	return error;
}

/*
 * The application arms and then polls; the engine publishes and then looks at the arming. Each
 * side's look is a read-modify-write, so one of them sees the other.
 */
void cq_arm(struct cq *cq, bool solicited_only)
{
	atomic_fetch_or(&cq->arming, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED);
}

void cq_notify(struct cq *cq, bool solicited)
{
	const struct notifier *notifier = &cq->attributes.notifier;

	if (!cq->attributes.notify_always) {
		if (!solicited && !(atomic_fetch_or(&cq->arming, 0) & CQ_ARMED))
			return;
		if (atomic_exchange(&cq->arming, CQ_DISARMED) == CQ_DISARMED)
			return;
	}
	notifier->completion(notifier->context);
}

bool cq_overflow(struct cq *cq)
{
	if (cq->attributes.ignore_overrun)
		return true;
	if (!atomic_exchange(&cq->overrun, true)) {
		log_error(
			"a completion queue of %u entries overran. Poll it sooner, or make it larger.",
			cq->attributes.depth);
		notify_event(&cq->attributes.notifier, IBV_EVENT_CQ_ERR);
	}
	return false;
}

static void deliver(const struct completion *entry, struct ibv_wc *completion)
{
	*completion = (struct ibv_wc){
		.wr_id = entry->wr_id,
		.status = entry->status,
		.opcode = entry->opcode,
		.byte_len = entry->byte_length,
		.imm_data = entry->immediate,
		.qp_num = entry->qpn,
		.src_qp = entry->source_qpn,
		.wc_flags = entry->flags,
		.sl = entry->sl,
	};
	/* Pairs with the acquire in send_queue_add(). */
	if (entry->reclaimed)
		store_release(entry->reclaimed, entry->reclaim_to);
}

static ALWAYS_INLINE int take_from_ring(struct cq *cq, struct cq_ring *ring, int taken,
					int capacity, struct ibv_wc *completions,
					uint64_t *timestamps_ns)
{
	uint32_t consumed = load_relaxed(&ring->consumed);
	/* Pairs with the release in cq_publish(). */
	uint32_t produced = load_acquire(&ring->produced);

	INVARIANT(produced - consumed <= cq->attributes.depth);
	for (; consumed != produced && taken < capacity; consumed++, taken++) {
		const struct completion *entry = entry_at(cq, ring, consumed);

		deliver(entry, &completions[taken]);
		if (timestamps_ns)
			timestamps_ns[taken] = entry->timestamp_ns;
	}
	store_release(&ring->consumed, consumed);
	return taken;
}

/* Each call starts at another ring, so that a busy engine cannot hide a quiet one. */
static NOINLINE int take_from_rings(struct cq *cq, int capacity, struct ibv_wc *completions,
				    uint64_t *timestamps_ns)
{
	int taken = 0;

	for (size_t i = 0; i < cq->ring_count && taken < capacity; i++) {
		taken = take_from_ring(cq, &cq->rings[cq->next_ring], taken, capacity, completions,
				       timestamps_ns);
		cq->next_ring = (cq->next_ring + 1) % cq->ring_count;
	}
	return taken;
}

int cq_take(struct cq *cq, int capacity, struct ibv_wc *completions, uint64_t *timestamps_ns)
{
	int taken;

	if (cq_looks_empty(cq))
		return cq_empty_result(cq);
	spin_lock(&cq->lock);
	if (likely(cq->ring_count == 1))
		taken = take_from_ring(cq, cq->rings, 0, capacity, completions, timestamps_ns);
	else
		taken = take_from_rings(cq, capacity, completions, timestamps_ns);
	spin_unlock(&cq->lock);
	return taken;
}

int cq_take_one(struct cq *cq, struct ibv_wc *completion, uint64_t *timestamp_ns)
{
	int taken;

	if (unlikely(cq->ring_count != 1 || load_relaxed(&cq->overrun) || !spin_trylock(&cq->lock)))
		return cq_take(cq, 1, completion, timestamp_ns);
	taken = take_from_ring(cq, cq->rings, 0, 1, completion, timestamp_ns);
	spin_unlock(&cq->lock);
	return taken;
}

/*
 * The entries that stay are moved toward `produced`, and only `consumed` changes. So the ring never
 * looks empty to cq_looks_empty(), which takes no lock.
 */
void cq_purge(struct cq *cq, unsigned int index, uint32_t qpn)
{
	struct cq_ring *ring = &cq->rings[index];
	uint32_t kept = load_relaxed(&ring->produced);

	spin_lock(&cq->lock);
	for (uint32_t at = kept; at != load_relaxed(&ring->consumed);) {
		const struct completion *entry = entry_at(cq, ring, --at);

		if (entry->qpn != qpn)
			*entry_at(cq, ring, --kept) = *entry;
	}
	store_release(&ring->consumed, kept);
	spin_unlock(&cq->lock);
}
