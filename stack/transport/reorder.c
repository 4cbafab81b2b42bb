/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/reorder.h"

#include <stdlib.h>

#include "stack/base/allocation.h"
#include "stack/base/clock.h"

/* A full pool takes back what has lain this long: its sender has probably gone. */
#define ABANDONED_NS (100 * MILLISECOND)

struct reorder_slot {
	struct list node;
	struct packet packet;
	CACHE_ALIGNED uint8_t payload[MTU_MAX];
};

static struct reorder_slot *slot_of(const struct list *node)
{
	return container_of(node, struct reorder_slot, node);
}

void reorder_pool_init(struct reorder_pool *pool)
{
	list_init(&pool->spare);
	list_init(&pool->queues);
}

void reorder_pool_free(struct reorder_pool *pool)
{
	free(pool->slots);
}

static bool make_room(struct reorder_pool *pool, uint64_t now_ns)
{
	struct reorder_queue *stalest = container_of(pool->queues.next, struct reorder_queue, node);

	if (now_ns < stalest->changed_ns + ABANDONED_NS)
		return false;
	reorder_clear(stalest);
	return true;
}

/* The slot that was freed last is the likeliest to be in the cache. */
static struct reorder_slot *take_slot(struct reorder_pool *pool, uint64_t now_ns)
{
	struct reorder_slot *slot;

	if (!pool->slots && !allocator_is_barred)
		pool->slots = aligned_alloc(CACHE_LINE, REORDER_POOL_PACKETS * sizeof(*slot));
	if (!pool->slots ||
	    (pool->slots_in_use == REORDER_POOL_PACKETS && !make_room(pool, now_ns)))
		return NULL;
	pool->slots_in_use++;
	if (list_empty(&pool->spare))
		return &pool->slots[pool->slots_touched++];
	slot = slot_of(pool->spare.previous);
	list_remove(&slot->node);
	return slot;
}

void reorder_init(struct reorder_queue *queue, struct reorder_pool *pool)
{
	*queue = (struct reorder_queue){.pool = pool};
	list_init(&queue->packets);
}

/* A new packet goes at the end, and one that was sent again near the start. */
static struct list *successor_of(struct reorder_queue *queue, uint32_t psn)
{
	struct list *node = &queue->packets;

	if (list_empty(node) || psn_diff(psn, slot_of(node->previous)->packet.psn) > 0)
		return node;
	do
		node = node->next;
	while (node != &queue->packets && psn_diff(psn, slot_of(node)->packet.psn) > 0);
	return node;
}

bool reorder_put(struct reorder_queue *queue, const struct packet *packet, uint64_t now_ns)
{
	struct reorder_slot *slot;

	if (psn_set_has(&queue->psns, packet->psn))
		return true;
	slot = take_slot(queue->pool, now_ns);
	if (!slot)
		return false;
	slot->packet = *packet;
	slot->packet.payload = memcpy(slot->payload, packet->payload, packet->payload_length);
	list_append(successor_of(queue, packet->psn), &slot->node);
	psn_set_add(&queue->psns, packet->psn);
	queue->changed_ns = now_ns;
	list_remove(&queue->node);
	list_append(&queue->pool->queues, &queue->node);
	return true;
}

const struct packet *reorder_first(const struct reorder_queue *queue)
{
	return list_empty(&queue->packets) ? NULL : &slot_of(queue->packets.next)->packet;
}

static void drop_first(struct reorder_queue *queue)
{
	struct reorder_slot *slot = slot_of(queue->packets.next);

	psn_set_remove(&queue->psns, slot->packet.psn);
	list_remove(&slot->node);
	list_append(&queue->pool->spare, &slot->node);
	queue->pool->slots_in_use--;
	if (list_empty(&queue->packets))
		list_remove(&queue->node);
}

const struct packet *reorder_take(struct reorder_queue *queue, uint32_t psn)
{
	const struct packet *first;

	while ((first = reorder_first(queue)) && psn_diff(first->psn, psn) <= 0) {
		drop_first(queue);
		if (!psn_diff(first->psn, psn))
			return first;
	}
	return NULL;
}

void reorder_clear(struct reorder_queue *queue)
{
	while (reorder_first(queue))
		drop_first(queue);
}
