/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Programs post the same buffers again and again, and a tree's upkeep would cost more than the
 * message. So a buffer that is released rests in the tree, where nothing overlaps it, and is taken
 * again through a cache with no search. It leaves when another needs its bytes, or too many rest.
 */
#include "stack/check/buffers.h"

#include <stdlib.h>

#define CACHE_BITS 14
#define RESTING_MAX (1U << CACHE_BITS)

static struct interval *tree;
static struct receive_buffer *cache[1U << CACHE_BITS];	/* buffers are never freed */
static struct list resting = LIST_INITIALIZER(resting); /* from the oldest */
static unsigned int resting_count;
static struct list spares = LIST_INITIALIZER(spares); /* with empty spans */

#define buffer_of(list_node) container_of(list_node, struct receive_buffer, node)

static struct receive_buffer **slot_of(struct span span)
{
	return &cache[span.start * UINT64_C(0x9e3779b97f4a7c15) >> (64 - CACHE_BITS)];
}

static void move_to(struct list *list, struct receive_buffer *buffer)
{
	list_remove(&buffer->node);
	list_append(list, &buffer->node);
}

static void evict(struct receive_buffer *buffer)
{
	intervals_remove(&tree, &buffer->interval);
	buffer->interval.span = NO_SPAN;
	resting_count--;
	move_to(&spares, buffer);
}

struct clearing {
	struct receive_buffer *held;
	struct list in_the_way; /* resting ones */
};

static void note_held(struct interval *interval, void *found)
{
	struct receive_buffer *buffer = container_of(interval, struct receive_buffer, interval);

	if (buffer->held)
		*(struct receive_buffer **)found = buffer;
}

struct receive_buffer *buffers_find(struct span span)
{
	struct receive_buffer *held = NULL;

	intervals_visit(tree, span, note_held, &held);
	return held;
}

static void note_any(struct interval *interval, void *context)
{
	struct receive_buffer *buffer = container_of(interval, struct receive_buffer, interval);
	struct clearing *clearing = context;

	if (buffer->held)
		clearing->held = buffer;
	else
		move_to(&clearing->in_the_way, buffer);
}

/* Returns a buffer that is held there, or NULL. */
static struct receive_buffer *clear(struct span span)
{
	struct clearing clearing = {0};

	list_init(&clearing.in_the_way);
	intervals_visit(tree, span, note_any, &clearing);
	list_for_each(node, &clearing.in_the_way)
		evict(buffer_of(node));
	return clearing.held;
}

static struct receive_buffer *take_new(struct span span, struct receive_buffer **other)
{
	struct receive_buffer *buffer;

	*other = span_empty(span) ? NULL : clear(span);
	if (*other)
		return NULL;
	buffer = list_empty(&spares) ? calloc(1, sizeof(*buffer)) : buffer_of(spares.next);
	if (!buffer || span_empty(span))
		return buffer;
	buffer->interval.span = span;
	intervals_add(&tree, &buffer->interval);
	*slot_of(span) = buffer;
	return buffer;
}

struct receive_buffer *buffer_take(struct span span, struct receive_buffer **other)
{
	struct receive_buffer *buffer = span_empty(span) ? NULL : *slot_of(span);

	if (likely(buffer && !buffer->held && buffer->interval.span.start == span.start &&
		   buffer->interval.span.end == span.end))
		resting_count--;
	else
		buffer = take_new(span, other);
	if (buffer) {
		list_remove(&buffer->node);
		buffer->held = true;
	}
	return buffer;
}

void buffer_release(struct receive_buffer *buffer)
{
	buffer->held = false;
	if (span_empty(buffer->interval.span)) {
		move_to(&spares, buffer);
		return;
	}
	move_to(&resting, buffer);
	if (unlikely(++resting_count > RESTING_MAX))
		evict(buffer_of(resting.next));
}
