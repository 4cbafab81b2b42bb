/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A signal handler may make socket calls, and under --sdp those allocate. So no handler runs while
 * its thread has the allocator's lock. The calls that give memory back are in allocator.c.
 */
#include "stack/abi/libc/wrapper.h"

#include <link.h>
#include <malloc.h>
#include <stdlib.h>

#include "stack/abi/libc/memory/pages.h"
#include "stack/base/fork.h"
#include "stack/base/signals.h"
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
		type result;                                                                       \
                                                                                                   \
		signals_hold();                                                                    \
		result = NEXT(name)(__VA_ARGS__);                                                  \
		signals_release();                                                                 \
		return result;                                                                     \
	}                                                                                          \
	EXPORT UNINSTRUMENTED type name parameters                                                 \
	{                                                                                          \
		if (backing_any())                                                                 \
			pages_check_break();                                                       \
		return sockets_in_use() && !__lsan_do_leak_check ? name##_held(__VA_ARGS__)        \
								 : NEXT(name)(__VA_ARGS__);        \
	}

/* An executable that only takes a function's address has a stub for it, which tells nothing. */
static bool is_defined_before_ours(const char *name)
{
	void *function = dlsym(RTLD_DEFAULT, name);
	const ElfW(Sym) *symbol = NULL;
	Dl_info found;

	return dladdr1(function, &found, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
	       symbol->st_shndx != SHN_UNDEF && found.dli_fbase != library_start;
}

CONSTRUCTOR(RANK_ABI) static void see_whether_reached(void)
{
	if (sockets_enabled() &&
	    (is_defined_before_ours("malloc") || is_defined_before_ours("posix_memalign")))
		sockets_expect_own_allocator();
}

UNINTERRUPTED(void *, malloc, (size_t size), size)
UNINTERRUPTED(void *, calloc, (size_t count, size_t size), count, size)
UNINTERRUPTED(void *, aligned_alloc, (size_t alignment, size_t size), alignment, size)
UNINTERRUPTED(void *, memalign, (size_t alignment, size_t size), alignment, size)
UNINTERRUPTED(int, posix_memalign, (void **block, size_t alignment, size_t size), block, alignment,
	      size)
UNINTERRUPTED(void *, valloc, (size_t size), size)
UNINTERRUPTED(int, mallopt, (int name, int value), name, value)
UNINTERRUPTED(int, malloc_info, (int options, FILE *file), options, file)
UNINTERRUPTED(struct mallinfo2, mallinfo2, (void))

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
UNINTERRUPTED(struct mallinfo, mallinfo, (void))
