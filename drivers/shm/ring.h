/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The layout of a shared ring, which carries frames one way between two processes.
 *
 * A record is a header word and a frame. The reader polls the header at its own position, so a
 * small frame crosses in one cache line, with no index to fetch first. The writer ends each burst
 * with a zero header on a fresh line, and then publishes the burst by storing its first header.
 *
 * Positions count up for ever. A record that starts near the end runs on into slack, and the next
 * starts the next lap. Each side keeps its own position privately and trusts nothing else.
 */
#pragma once

#include "stack/base/link.h"

/* Bulk is fastest when its lines have left the writer's L2 before it writes them again. */
#define RING_BYTES (1024U * 1024)
/* Short frames end their lap early, so a ring that carries no bulk costs only this much memory. */
#define SHORT_LAP_BYTES (128U * 1024)
#define RING_SLACK (FRAME_MAX + 2 * CACHE_LINE)

#define RECORD_HEADER 4U
#define RECORD_LENGTH_MASK 0xffffU
#define RECORD_FLAGS_SHIFT 16
#define RECORD_FLAGS_MASK 0x7fU
#define RECORD_ENDS_LAP (1U << 23) /* only with the next */
#define RECORD_ENDS_BURST (1U << 24)
/* A burst's first header says how many more lines it has, so that they are fetched together. */
#define RECORD_LINES_SHIFT 25
#define RECORD_LINES_MAX 48U
/*
 * In place of a length: the next burst is further on in this lap, at the line that the upper half
 * names. A writer that has ended a lap early passes over what is unread of that lap like this.
 */
#define RECORD_SKIPS RECORD_LENGTH_MASK
/* From this length on a frame ends on a line, so that a full payload is aligned for its copy. */
#define RECORD_LONG 1024U

/* Whether the reader can make the single copy of reference.h. */
enum fetching {
	FETCHING_REFUSED,
	FETCHING_UNTRIED,
	FETCHING_WORKS,
};

/* Neighbouring lines are fetched in pairs, so the reader's words and the doorbell stand apart. */
struct ring {
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t consumed;  /* the reader's position */
	_Alignas(2 * CACHE_LINE) atomic_uint wants_doorbell; /* enum doorbell */
	CACHE_ALIGNED atomic_uint fetching;		     /* enum fetching */
	_Atomic uint64_t token;				     /* see fetcher.c */
	_Alignas(2 * CACHE_LINE) uint8_t bytes[RING_BYTES + RING_SLACK];
	/* Last, since only the pages that are used should cost memory. */
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t shown_acks[LINK_SHOWN_WORDS];
};

static inline _Atomic uint32_t *ring_header(struct ring *ring, uint32_t position)
{
	return (_Atomic uint32_t *)&ring->bytes[position % RING_BYTES];
}

/* A position is a multiple of the header's size. */
static inline uint32_t record_size(uint32_t position, uint32_t length)
{
	if (length < RECORD_LONG)
		return RECORD_HEADER + (uint32_t)align_up(length, RECORD_HEADER);
	return (uint32_t)align_up(position + RECORD_HEADER + length, CACHE_LINE) - position;
}

static inline uint8_t *record_frame(struct ring *ring, uint32_t position, uint32_t length)
{
	return &ring->bytes[position % RING_BYTES] + record_size(position, length) -
	       align_up(length, RECORD_HEADER);
}

static inline uint32_t record_next(uint32_t position, uint32_t size)
{
	return position + MIN(size, RING_BYTES - position % RING_BYTES);
}

/* Where the burst after the one that ends with `header` starts. */
static inline uint32_t burst_next(uint32_t position, uint32_t header)
{
	return (uint32_t)align_up(position, header & RECORD_ENDS_LAP ? RING_BYTES : CACHE_LINE);
}

/* Returns a sealed descriptor of a new ring, or -errno. */
int ring_create(void);

/* Returns NULL if the descriptor is no ring, or one that could shrink under us. */
struct ring *ring_map(int fd);
void ring_unmap(struct ring *ring);
