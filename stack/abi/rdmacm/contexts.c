/* SPDX-License-Identifier: BSD-3-Clause */
/* Handles, and the life of what they name. */
#include <stdlib.h>

#include "stack/abi/rdmacm/device.h"

/* A free entry holds the next free handle. The library indexes by them, so they stay small. */
struct entry {
	struct ucma_context *context;
	uint32_t next_free;
};

static struct entry *entries;
static uint32_t entry_count;
static uint32_t first_free;

static bool grow(void)
{
	uint32_t count = MAX(2 * entry_count, 64);
	struct entry *grown = reallocarray(entries, count, sizeof(*entries));

	if (!grown)
		return false;
	for (entries = grown; entry_count < count; entry_count++)
		entries[entry_count] = (struct entry){.next_free = entry_count + 1};
	return true;
}

struct ucma_context *context_create(void)
{
	struct ucma_context *context =
		first_free < entry_count || grow() ? calloc(1, sizeof(*context)) : NULL;

	if (!context)
		return NULL;
	context->handle = first_free;
	list_init(&context->events);
	list_init(&context->dependants);
	entries[first_free].context = context;
	first_free = entries[first_free].next_free;
	return context;
}

struct ucma_context *context_find(const struct channel *channel, uint32_t handle)
{
	struct ucma_context *context = handle < entry_count ? entries[handle].context : NULL;

	return context && context->channel == channel ? context : NULL;
}

static void move_events(struct ucma_context *context, struct channel *channel)
{
	context->channel = channel;
	list_for_each(node, &context->events) {
		struct event *event = container_of(node, struct event, in_context);

		list_remove(&event->in_channel);
		list_append(&channel->events, &event->in_channel);
	}
}

void context_move(struct ucma_context *context, struct channel *channel)
{
	list_remove(&context->node);
	list_append(&channel->contexts, &context->node);
	move_events(context, channel);
	list_for_each(node, &context->dependants)
		move_events(container_of(node, struct ucma_context, node), channel);
}

/* Nothing can find it afterwards, and it takes no more events. */
static void withdraw(struct ucma_context *context, struct list *doomed)
{
	entries[context->handle] = (struct entry){.next_free = first_free};
	first_free = context->handle;
	context->channel = NULL;
	list_remove(&context->node);
	list_append(doomed, &context->node);
	list_for_each(node, &context->events) {
		struct ucma_context *request =
			event_remove(container_of(node, struct event, in_context));

		if (request)
			list_append(&context->dependants, &request->node);
	}
}

uint32_t context_destroy(struct ucma_context *context)
{
	struct channel *channel = context->channel;
	uint32_t events_reported = context->events_reported;
	struct list doomed = LIST_INITIALIZER(doomed);

	withdraw(context, &doomed);
	list_for_each(node, &context->dependants)
		withdraw(container_of(node, struct ucma_context, node), &doomed);
	if (channel)
		channel_announce(channel);
	pthread_mutex_unlock(&device_lock);
	list_for_each(node, &doomed) {
		struct ucma_context *gone = container_of(node, struct ucma_context, node);

		if (gone->id)
			cm_destroy(gone->id);
		free(gone);
	}
	pthread_mutex_lock(&device_lock);
	return events_reported;
}
