/* SPDX-License-Identifier: BSD-3-Clause */
/* Buffers for messages, reused newest first while they are still in the cache. */
#pragma once

#include "stack/base/compiler.h"

/* The longest message: a header and 32 KiB. */
#define CHUNK_HEADER 20
#define CHUNK_LARGE (CHUNK_HEADER + 32768)
#define CHUNK_SMALL 2048

struct chunk {
	struct chunk *next;
	uint32_t start; /* the bytes that count lie between these two */
	uint32_t end;
	uint32_t capacity;
	/* What follows a header starts a cache line. */
	uint8_t padding[CACHE_LINE - CHUNK_HEADER - sizeof(void *) - 3 * sizeof(uint32_t)];
	uint8_t bytes[];
};

/* A zeroed queue is empty. */
struct chunk_queue {
	struct chunk *first;
	struct chunk *last;
};

/* An empty chunk with room for `size` bytes, which is at most CHUNK_LARGE; or NULL. */
struct chunk *chunk_take(size_t size);
/* Does nothing to NULL. */
void chunk_release(struct chunk *chunk);
/* Gives all but a few of the released ones back to the heap. */
void chunks_trim(void);

static inline void chunk_append(struct chunk_queue *queue, struct chunk *chunk)
{
	chunk->next = NULL;
	*(queue->last ? &queue->last->next : &queue->first) = chunk;
	queue->last = chunk;
}

static inline void chunk_release_first(struct chunk_queue *queue)
{
	struct chunk *chunk = queue->first;

	queue->first = chunk->next;
	if (!queue->first)
		queue->last = NULL;
	chunk_release(chunk);
}

static inline void chunk_release_all(struct chunk_queue *queue)
{
	while (queue->first)
		chunk_release_first(queue);
}
