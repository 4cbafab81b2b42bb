/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A signal handler may make socket calls, and under --sdp those allocate. So no handler runs while
 * its thread is in the allocator. The calls that give memory back are in allocator.c.
 */
#include "stack/abi/libc/wrapper.h"

#include <malloc.h>
#include <stdlib.h>

#include "stack/abi/sockets/signals.h"
#include "stack/mem/fault_mask.h"

/* A leak checker goes by the allocator's caller, so in its programs no frame of ours lies between.
 */
#if !defined(__clang__)
#pragma GCC optimize("optimize-sibling-calls")
#endif
__attribute__((weak, visibility("default"))) void __lsan_do_leak_check(void);

#define UNINTERRUPTED(type, name, parameters, ...)                                                 \
	static NOINLINE type name##_held parameters                                                \
	{                                                                                          \
		bool held = signals_hold();                                                        \
		type result = NEXT(name)(__VA_ARGS__);                                             \
                                                                                                   \
		if (held)                                                                          \
			signals_release();                                                         \
		return result;                                                                     \
	}                                                                                          \
	EXPORT UNINSTRUMENTED type name parameters                                                 \
	{                                                                                          \
		return sockets_in_use() && !__lsan_do_leak_check ? name##_held(__VA_ARGS__)        \
								 : NEXT(name)(__VA_ARGS__);        \
	}

UNINTERRUPTED(void *, malloc, (size_t size), size)
UNINTERRUPTED(void *, calloc, (size_t count, size_t size), count, size)
UNINTERRUPTED(void *, aligned_alloc, (size_t alignment, size_t size), alignment, size)
UNINTERRUPTED(void *, memalign, (size_t alignment, size_t size), alignment, size)
UNINTERRUPTED(int, posix_memalign, (void **block, size_t alignment, size_t size), block, alignment,
	      size)
UNINTERRUPTED(void *, valloc, (size_t size), size)
