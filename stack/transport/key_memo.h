/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The packets of a burst mostly have one key, so it is looked up once. A memo serves one protection
 * domain and one kind of access, and only while the engine stays held.
 */
#pragma once

#include "stack/mem/access.h"

/* Zeroed, it matches nothing. */
struct key_memo {
	uint64_t iova;
	uint64_t length;
	uint8_t *memory;
	uint32_t key;
};

static NOINLINE UNUSED uint8_t *key_memo_renew(struct key_memo *memo, const struct pd *pd,
					       uint32_t key, uint64_t iova, uint64_t length,
					       unsigned int access)
{
	const struct region *region = keys_slot(pd->keys, key);
	uint8_t *address;

	/* Re-registration may give the key to another region meanwhile. */
	if (!key_locate(pd, key, iova, length, access, &address) ||
	    region != keys_slot(pd->keys, key))
		return NULL;
	*memo = (struct key_memo){region->iova, load_relaxed(&region->intact_length),
				  address - (iova - region->iova), key};
	return address;
}

/* As key_locate(). It gives NULL to decline. */
static ALWAYS_INLINE uint8_t *key_memo_locate(struct key_memo *memo, const struct pd *pd,
					      uint32_t key, uint64_t iova, uint64_t length,
					      unsigned int access)
{
	uint64_t offset = iova - memo->iova;

	if (likely(key == memo->key && offset < memo->length && length <= memo->length - offset))
		return memo->memory + offset;
	return key_memo_renew(memo, pd, key, iova, length, access);
}
