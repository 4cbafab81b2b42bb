/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The key table. Every key is drawn at random. Its upper 24 bits name a region or a window, whose
 * slot is the lowest of those bits; its low byte is the one that binding a window may change.
 */
#pragma once

#include "stack/mem/region.h"

/* Regions and windows together. */
#define KEY_SLOTS (1U << 20)
#define KEY_NAME_SHIFT 8
#define KEY_LOW_BYTE 0xffU

/* A zeroed table is empty. Lookups take no lock. Everything else needs `lock`. */
struct key_table {
	/*
	 * The slots in use are the `size` that start at `size`, and at most half are taken. To
	 * grow is to fill the next stretch, so a lookup that is under way keeps the one it has.
	 */
	_Atomic uint32_t size;
	CACHE_ALIGNED struct spinlock lock;
	uint32_t used;
	uint64_t seed;
	CACHE_ALIGNED struct region *_Atomic slots[4 * KEY_SLOTS];
};

/* For simulations: makes the keys follow from `seed`, so they are no longer secret. */
void keys_init(struct key_table *keys, uint64_t seed);

/* Gives the region its key and publishes it. Returns 0 or -ENOMEM. */
int keys_add(struct key_table *keys, struct region *region);
void keys_remove(struct key_table *keys, struct region *region);
void keys_exchange(struct key_table *keys, struct region *old, struct region *fresh);

static inline uint32_t key_slot(uint32_t size, uint32_t key)
{
	return size | (key >> KEY_NAME_SHIFT & (size - 1));
}

/* What is in the key's slot, which may be of another name; or NULL. */
static ALWAYS_INLINE struct region *keys_slot(const struct key_table *keys, uint32_t key)
{
	/* These pair with the releases in grow() and keys_add(). */
	uint32_t size = load_acquire(&keys->size);

	return likely(size) ? load_acquire(&keys->slots[key_slot(size, key)]) : NULL;
}

/* What the key names, whatever its low byte; or NULL. */
static inline struct region *keys_find(const struct key_table *keys, uint32_t key)
{
	struct region *region = keys_slot(keys, key);

	return likely(region && !((load_relaxed(&region->key) ^ key) >> KEY_NAME_SHIFT)) ? region
											 : NULL;
}
