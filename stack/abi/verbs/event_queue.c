/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/event_queue.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "stack/abi/verbs/registry.h"
#include "stack/base/allocation.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"

#define FIRST_CAPACITY 16

static struct list queues = LIST_INITIALIZER(queues); /* under the registry's lock */

static struct queued_event *entry_at(const struct event_queue *queue, uint32_t position)
{
	return &queue->ring[(queue->first + position) & (queue->capacity - 1)];
}

int event_queue_init(struct event_queue *queue)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);

	if (fd < 0)
		return -errno;
	*queue = (struct event_queue){
		.fd = fd,
		.ring = calloc(FIRST_CAPACITY, sizeof(*queue->ring)),
		.capacity = FIRST_CAPACITY,
	};
	if (!queue->ring) {
		close(fd);
		return -ENOMEM;
	}
	registry_lock();
	list_append(&queues, &queue->node);
	registry_unlock();
	return 0;
}

void event_queue_free(struct event_queue *queue)
{
	registry_lock();
	list_remove(&queue->node);
	registry_unlock();
	close(queue->fd);
	free(queue->ring);
}

static bool grow(struct event_queue *queue)
{
	struct queued_event *ring = round_calloc((size_t)queue->capacity * 2, sizeof(*ring));

	if (!ring)
		return false;
	for (uint32_t i = 0; i < queue->capacity; i++)
		ring[i] = *entry_at(queue, i);
	free(queue->ring);
	queue->ring = ring;
	queue->capacity *= 2;
	queue->first = 0;
	return true;
}

/* These two are system calls because a thread must not be cancelled while it holds a lock. */
static void give_token(const struct event_queue *queue)
{
	const eventfd_t token = 1;

	syscall(SYS_write, queue->fd, &token, sizeof(token));
}

static bool take_token_back(const struct event_queue *queue)
{
	eventfd_t token;
	struct iovec vector = {&token, sizeof(token)};

	return syscall(SYS_preadv2, queue->fd, &vector, 1, -1L, -1L, RWF_NOWAIT) > 0;
}

void event_queue_push(struct event_queue *queue, struct event_source *source,
		      struct ibv_async_event event)
{
	spin_lock(&queue->lock);
	uint32_t count = load_relaxed(&queue->count);
	bool fits = count < queue->capacity || grow(queue);

	if (fits) {
		*entry_at(queue, count) = (struct queued_event){source, event};
		source->waiting++;
		store_relaxed(&queue->count, count + 1);
	}
	spin_unlock(&queue->lock);
	/* The reader may preempt this thread at once, so the lock is let go of first. */
	if (fits)
		give_token(queue);
	else if (!allocator_is_barred)
		log_error("an event was lost for lack of memory: read events as they come");
}

static bool take_first(struct event_queue *queue, struct ibv_async_event *event)
{
	spin_lock(&queue->lock);
	uint32_t count = queue->void_tokens ? 0 : load_relaxed(&queue->count);

	if (queue->void_tokens)
		queue->void_tokens--;
	if (count) {
		struct queued_event *entry = entry_at(queue, 0);

		entry->source->waiting--;
		entry->source->delivered++;
		*event = entry->event;
		queue->first++;
		store_relaxed(&queue->count, count - 1);
	}
	spin_unlock(&queue->lock);
	return count;
}

int event_queue_pop(struct event_queue *queue, struct ibv_async_event *event)
{
	eventfd_t token;

	do {
		if (eventfd_read(queue->fd, &token))
			return -errno;
	} while (!take_first(queue, event));
	return 0;
}

static void drop_waiting(struct event_queue *queue, const struct event_source *source)
{
	uint32_t count = load_relaxed(&queue->count);
	uint32_t kept = 0;

	for (uint32_t i = 0; i < count; i++) {
		if (entry_at(queue, i)->source == source)
			queue->void_tokens += !take_token_back(queue);
		else
			*entry_at(queue, kept++) = *entry_at(queue, i);
	}
	store_relaxed(&queue->count, kept);
}

uint32_t event_queue_forget(struct event_queue *queue, struct event_source *source)
{
	spin_lock(&queue->lock);
	if (source->waiting)
		drop_waiting(queue, source);
	uint32_t delivered = source->delivered;

	spin_unlock(&queue->lock);
	return delivered;
}

/* A shared semaphore would let each process take the other's tokens. */
static void part_from_parent(struct event_queue *queue)
{
	int blocking_flag = fcntl(queue->fd, F_GETFL) & O_NONBLOCK;
	int fd = eventfd(0, EFD_SEMAPHORE | blocking_flag);

	if (fd >= 0 && fd != queue->fd) {
		syscall(SYS_dup3, fd, queue->fd, O_CLOEXEC);
		syscall(SYS_close, fd);
	}
	store_relaxed(&queue->count, 0);
	queue->void_tokens = 0;
	spin_unlock(&queue->lock);
}

static void in_child(void)
{
	list_for_each(node, &queues)
		part_from_parent(container_of(node, struct event_queue, node));
}

CONSTRUCTOR(RANK_ABI) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
