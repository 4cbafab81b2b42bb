/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reaching registered memory by key, on the data path. What a key resolves to is good only while
 * the engine is held: that is what lets deregistration promise that the memory is left alone.
 */
#pragma once

#include "stack/mem/guard.h"
#include "stack/mem/keys.h"

/* Who asks: a queue pair, in a protection domain. */
struct accessor {
	const struct pd *pd;
	uint32_t serial; /* unlike its QPN, no later one has it */
};

/* For a range beyond `intact_length`. The cause of a refusal, in words; or NULL. */
COLD const char *region_check_range(const struct region *region, uint64_t offset, uint64_t length,
				    unsigned int access);

/* Whether the program was built with AddressSanitizer, which is then shown every range. */
bool ranges_are_sanitized(void);

/* The cause of a refusal, in words; or NULL. */
static ALWAYS_INLINE const char *region_resolve(const struct region *region, uint32_t key,
						uint64_t iova, uint64_t length, unsigned int access,
						struct cursor *cursor)
{
	uint64_t offset = iova - region->iova;
	uint64_t intact = load_relaxed(&region->intact_length);

	if (unlikely(load_relaxed(&region->key) != key))
		return "the key is out of date";
	if (unlikely(access & ~region->access))
		return "the key does not allow that access";
	if (unlikely(offset > intact || length > intact - offset)) {
		const char *cause = region_check_range(region, offset, length, access);

		if (cause)
			return cause;
	}
	*cursor = region->start;
	cursor->position += offset;
	return NULL;
}

const char *window_resolve(struct region *window, uint32_t serial, uint32_t key, uint64_t iova,
			   uint64_t length, unsigned int access, struct cursor *cursor);

/* Checks the key, the domain, the access and the bounds, and gives the cause of a refusal. */
static ALWAYS_INLINE const char *key_check(struct accessor who, uint32_t key, uint64_t iova,
					   uint64_t length, unsigned int access,
					   struct cursor *cursor)
{
	struct region *region = keys_find(who.pd->keys, key);

	if (unlikely(!region))
		return "there is no such key";
	if (unlikely(region->pd != who.pd))
		return "the key is of another protection domain";
	if (likely(region->kind == REGION_MEMORY))
		return region_resolve(region, key, iova, length, access, cursor);
	return window_resolve(region, who.serial, key, iova, length, access, cursor);
}

static ALWAYS_INLINE bool key_resolve(struct accessor who, uint32_t key, uint64_t iova,
				      uint64_t length, unsigned int access, struct cursor *cursor)
{
	return likely(!key_check(who, key, iova, length, access, cursor));
}

/* key_resolve() for the usual key, which names one range of virtual memory. It declines any other.
 */
static ALWAYS_INLINE bool key_locate(const struct pd *pd, uint32_t key, uint64_t iova,
				     uint64_t length, unsigned int access, uint8_t **address)
{
	const struct region *region = keys_slot(pd->keys, key);
	struct cursor cursor;

	if (unlikely(!region || region->pd != pd || region->kind != REGION_MEMORY ||
		     region_resolve(region, key, iova, length, access, &cursor) || cursor.pages ||
		     cursor.null))
		return false;
	*address = (uint8_t *)(uintptr_t)cursor.position;
	return true;
}

bool cursor_walk(struct cursor cursor, enum transfer_kind transfer, uint8_t *buffer, size_t length);

/* False if the memory is no longer mapped. */
static ALWAYS_INLINE bool cursor_transfer(const struct cursor *cursor, enum transfer_kind transfer,
					  void *buffer, size_t length)
{
	if (likely(!cursor->pages && !cursor->null))
		return guarded_transfer(transfer, (void *)(uintptr_t)cursor->position, buffer,
					length);
	return cursor_walk(*cursor, transfer, buffer, length);
}

/* The address of the byte at the cursor, which is not a null region's. */
void *cursor_address(const struct cursor *cursor);

/* Moves `length` bytes at `offset` in a scatter-gather list that holds them. */
static ALWAYS_INLINE bool sges_transfer(struct accessor who, const struct ibv_sge *sge,
					uint32_t offset, enum transfer_kind transfer,
					uint8_t *buffer, uint32_t length)
{
	unsigned int access = transfer_reads(transfer) ? ACCESS_LOCAL_READ : IBV_ACCESS_LOCAL_WRITE;

	for (; length; sge++) {
		struct cursor cursor;
		uint32_t part;

		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		part = MIN(length, sge->length - offset);
		if (unlikely(!key_resolve(who, sge->lkey, sge->addr + offset, part, access,
					  &cursor) ||
			     !cursor_transfer(&cursor, transfer, buffer, part)))
			return false;
		buffer += part;
		length -= part;
		offset = 0;
	}
	return true;
}
