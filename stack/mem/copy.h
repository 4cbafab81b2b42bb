/* SPDX-License-Identifier: BSD-3-Clause */
/* The payload copy. One side of it is usually in another core's cache. */
#pragma once

#include <string.h>

#include "stack/base/compiler.h"

enum copy_kind {
	COPY_PLAIN,
	COPY_TO_LINK,	/* the memory after `to` is about to be filled as well */
	COPY_STREAMING, /* around the cache, unordered until copy_fence() */
};

void copy_payload(void *to, const void *from, size_t length, enum copy_kind kind);
void copy_fence(void);

static ALWAYS_INLINE void prefetch_bytes(const uint8_t *bytes, size_t length)
{
#pragma GCC unroll 4
	for (size_t at = 0; at < length; at += CACHE_LINE)
		__builtin_prefetch(bytes + at);
}

/* For a length that is often tiny. */
static ALWAYS_INLINE void copy_short(uint8_t *to, const uint8_t *from, size_t length)
{
	if (length - 8 <= 8) {
		memcpy(to, from, 8);
		memcpy(to + length - 8, from + length - 8, 8);
	} else {
		memcpy(to, from, length);
	}
}

/* Its last bytes are stored last and once, for a program that polls them. */
static ALWAYS_INLINE void copy_in_order(uint8_t *to, const uint8_t *from, size_t length)
{
	if (length < sizeof(uint64_t)) {
		for (size_t i = 0; i < length; i++)
			store_release((_Atomic uint8_t *)to + i, from[i]);
		return;
	}
	length -= sizeof(uint64_t);
	if (length - 32 <= 32) {
		memcpy(to, from, 32);
		memcpy(to + length - 32, from + length - 32, 32);
	} else if (length) {
		copy_payload(to, from, length, COPY_PLAIN);
	}
	/* Pairs with the acquire of whoever polls the end of the message. */
	atomic_thread_fence(memory_order_release);
	memcpy(to + length, from + length, sizeof(uint64_t));
}
