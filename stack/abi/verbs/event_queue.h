/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Events that wait behind a descriptor, which the application may poll or make non-blocking: a
 * completion channel, or a context's asynchronous events. Safe from any thread. A forked child
 * has the same queues, empty, behind descriptors of its own with the same numbers.
 */
#pragma once

#include <infiniband/verbs.h>

#include "stack/base/list.h"
#include "stack/base/spinlock.h"

/* What an object has in one queue. Both counts are under the queue's lock. */
struct event_source {
	uint32_t waiting;
	uint32_t delivered;
};

struct queued_event {
	struct event_source *source;
	struct ibv_async_event event;
};

struct event_queue {
	int fd; /* a semaphore with a token for each event */
	struct spinlock lock;
	struct queued_event *ring;
	uint32_t capacity;
	uint32_t first;
	_Atomic uint32_t count;
	uint32_t void_tokens; /* that a reader had just taken when their events were dropped */
	struct list node;
};

/* Returns 0 or -errno. */
int event_queue_init(struct event_queue *queue);
void event_queue_free(struct event_queue *queue);

/* A notifier may call this. */
void event_queue_push(struct event_queue *queue, struct event_source *source,
		      struct ibv_async_event event);

/* Blocks, is interrupted and is cancelled as a read() of the descriptor. Returns 0 or -errno. */
int event_queue_pop(struct event_queue *queue, struct ibv_async_event *event);

/* Drops the waiting events of a source that makes no more. Returns how many it ever delivered. */
uint32_t event_queue_forget(struct event_queue *queue, struct event_source *source);
