/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which pages of a region are still those that were registered. A card would pin them. Here a page
 * that the process gives back to the kernel is lost to the region for good, whatever is mapped
 * there next, and the region's other pages go on working. On-demand regions have no backing.
 */
#pragma once

#include "stack/mem/region.h"
#include "stack/mem/span.h"

/* Gives a new region its backing, which free() ends. Returns 0 or -ENOMEM. */
int backing_create(struct region *region);

/* Under the key table's lock, which keeps a fork from finding the index half changed. */
void backing_watch(struct region *region);
void backing_unwatch(struct region *region);

/* Whether `length` bytes at a cursor's position in the region can be used. It takes no lock. */
bool backing_holds(const struct region *region, uint64_t position, uint64_t length);

/* The rest is for wrappers of the calls that unmap. It allocates nothing. Spans are whole pages. */

extern _Atomic uint64_t backings_ever;

/* Whether there has ever been one. */
static inline bool backing_any(void)
{
	return load_relaxed(&backings_ever);
}

bool backing_overlaps(struct span span);

/*
 * Hears, on the program's thread and with no lock held, of memory that it is about to give back: a
 * block of any allocator, or else pages. Usually NULL.
 */
extern void (*_Atomic giving_back_hook)(struct span span, bool heap_block);

static inline void announce_giving_back(struct span span, bool heap_block)
{
	void (*hook)(struct span span, bool heap_block) = load_relaxed(&giving_back_hook);

	if (unlikely(hook) && !span_empty(span))
		hook(span, heap_block);
}

/* One call that may take pages away. */
struct page_loss {
	/* Later regions are spared: another thread may map and register the addresses at once. */
	uint64_t newest;
	struct span closed;
};

/* For a loss that cannot be foreseen. */
static inline struct page_loss page_loss_unforeseen(void)
{
	return (struct page_loss){.newest = load_acquire(&backings_ever)};
}

/*
 * Before the call, closes the pages that it should take. After it, `lost` goes for good and the
 * others open again. Both return true if an access to such a page may still be under way.
 */
bool page_loss_begin(struct page_loss *loss, struct span expected);
bool page_loss_end(const struct page_loss *loss, struct span lost);
