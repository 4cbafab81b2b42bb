/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A reorder queue: copies of packets that cannot be acted on yet, in PSN order. All the queues of
 * an engine draw on one pool of a fixed size, and a packet that finds no place is as good as lost.
 */
#pragma once

#include "stack/base/list.h"
#include "stack/wire/packet.h"

#define REORDER_POOL_PACKETS 2048

/* It takes no memory until the first packet comes, and then touches only what it needs. */
struct reorder_pool {
	struct reorder_slot *slots;
	uint32_t slots_touched;
	uint32_t slots_in_use;
	struct list spare;
	struct list queues; /* those with packets, the longest unchanged first */
};

/* The PSNs of one queue lie within SELECTIVE_SPAN. */
struct reorder_queue {
	struct reorder_pool *pool;
	struct list packets;
	struct list node;
	uint64_t changed_ns;
	struct psn_set psns;
};

void reorder_pool_init(struct reorder_pool *pool);
void reorder_pool_free(struct reorder_pool *pool);

void reorder_init(struct reorder_queue *queue, struct reorder_pool *pool);
/* Returns whether the queue has that PSN now. */
bool reorder_put(struct reorder_queue *queue, const struct packet *packet, uint64_t now_ns);
void reorder_clear(struct reorder_queue *queue);

/* These give NULL, or a packet that stays readable until the pool's next reorder_put(). */
const struct packet *reorder_first(const struct reorder_queue *queue);
/* It drops every packet before `psn` too. */
const struct packet *reorder_take(struct reorder_queue *queue, uint32_t psn);
