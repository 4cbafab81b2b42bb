/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The C library's malloc gives pages back by inner calls that no wrapper sees, so they are worked
 * out around free() and realloc(). Other allocators call the wrappers in pages.c.
 *
 * A block whose pages stay with the allocator stays reachable, as it would on a card. Registration
 * caches depend on that: they use its key again when malloc() hands the block out again.
 */
#include "stack/abi/libc/wrapper.h"

#include <gnu/libc-version.h>
#include <malloc.h>
#include <stdlib.h>

#include "stack/abi/libc/memory/pages.h"
#include "stack/adapter/foresight.h"
#include "stack/base/fork.h"
#include "stack/base/signals.h"
#include "stack/mem/fatal_signals.h"
#include "stack/mem/guard.h"

/* The two words before each block. */
struct chunk_header {
	size_t into_mapping; /* if it has a mapping of its own */
	size_t size_and_flags;
};

#define CHUNK_OWN_MAPPING 2
#define CHUNK_IN_THREAD_HEAP 4
#define CHUNK_FLAGS 7
/* Up to this size, a freed chunk is not merged with its neighbours, and so shrinks no heap. */
#define CHUNK_FAST_MAX 128

/* The arenas of later threads are made of aligned heaps, each of which starts with this. */
struct thread_heap {
	void *arena;
	void *previous;
	size_t size;
};

#define THREAD_HEAP_MAX ((size_t)64 << 20)
#define POINTER_TAG_SHIFT 56

/*
 * The ends of the heaps before a call. What a heap gives back is known only afterwards, and was
 * free for reuse by then in any case, so no copy is waited for.
 */
struct heap_ends {
	struct page_loss loss;
	uintptr_t thread_heap; /* or 0 */
	struct thread_heap before;
};

/* A sanitizer's allocator gives each larger block a mapping of its own. */
#define SANITIZED_SHARED_MAX ((size_t)128 << 10)
#define SANITIZERS __attribute__((weak, visibility("default")))

SANITIZERS int __sanitizer_get_ownership(const volatile void *block);
SANITIZERS size_t __sanitizer_get_allocated_size(const volatile void *block);
SANITIZERS int __sanitizer_install_malloc_and_free_hooks(
	void (*allocated)(const volatile void *block, size_t size),
	void (*freeing)(const volatile void *block));

static void (*_Atomic next_free)(void *block);
static bool is_c_library;

static bool are_in_one_library(const void *one, const void *other)
{
	Dl_info first;
	Dl_info second;

	return dladdr(one, &first) && dladdr(other, &second) && first.dli_fbase == second.dli_fbase;
}

/* It is unmapped some time later, by the sanitizer's own instructions. */
static void lose_sanitized_block(const volatile void *block)
{
	struct page_loss loss = page_loss_unforeseen();
	uintptr_t start = (uintptr_t)block;
	size_t size = backing_any() && !sentry_is_awake() && __sanitizer_get_ownership(block)
			      ? __sanitizer_get_allocated_size(block)
			      : 0;

	if (size > SANITIZED_SHARED_MAX)
		unmapping_end(&loss,
			      pages_between(start & -(uintptr_t)getpagesize(), start + size));
}

static void ignore_block(const volatile void *block UNUSED, size_t size UNUSED)
{
}

/* When this library came by dlopen(), the program's calls do not pass through it. */
CONSTRUCTOR(RANK_ABI) static void see_who_allocates(void)
{
	void *program = dlopen(NULL, RTLD_LAZY);
	bool wraps;

	is_c_library = are_in_one_library(NEXT(free), NEXT(gnu_get_libc_version));
	if (!SANITIZED && __sanitizer_get_ownership)
		__sanitizer_install_malloc_and_free_hooks(ignore_block, lose_sanitized_block);
	if (!program)
		return;
	wraps = !are_in_one_library(dlsym(program, "mmap"), NEXT(gnu_get_libc_version));
	sentry_enable(wraps,
		      is_c_library && are_in_one_library(dlsym(program, "free"), &is_c_library),
		      pages_divert_c_library);
	if (wraps)
		fatal_signals_enable();
	else
		foresight_expect_unseen_signal_changes();
	dlclose(program);
}

static ALWAYS_INLINE void announce_block(void *block)
{
	if (unlikely(load_relaxed(&giving_back_hook)) && block)
		announce_giving_back((struct span){(uintptr_t)block,
						   (uintptr_t)block + malloc_usable_size(block)},
				     true);
}

/* With memory tagging, only the allocator can read a header. */
static bool is_watched(const void *block)
{
	return unlikely(backing_any()) && is_c_library && block &&
	       !((uintptr_t)block >> POINTER_TAG_SHIFT);
}

static UNINSTRUMENTED struct chunk_header header_of(const void *block)
{
	return ((const struct chunk_header *)block)[-1];
}

static struct span mapping_of(const void *block)
{
	struct chunk_header header = header_of(block);
	uintptr_t chunk = (uintptr_t)block - sizeof(header);

	return (struct span){chunk - header.into_mapping,
			     chunk + (header.size_and_flags & ~(size_t)CHUNK_FLAGS)};
}

static NOINLINE void note_thread_heap(struct heap_ends *ends, uintptr_t block)
{
	uintptr_t heap = block & -THREAD_HEAP_MAX;

	/* With huge pages, heaps have another size, and this may be anything. */
	if (guarded_copy(&ends->before, (void *)heap, sizeof(ends->before)) &&
	    ends->before.size <= THREAD_HEAP_MAX && ends->before.size > block - heap &&
	    ends->before.size % getpagesize() == 0)
		ends->thread_heap = heap;
}

static NOINLINE void settle_thread_heap(const struct heap_ends *ends)
{
	struct thread_heap after;

	if (!guarded_copy(&after, (void *)ends->thread_heap, sizeof(after)) ||
	    after.arena != ends->before.arena)
		after.size = 0;
	if (after.size < ends->before.size)
		page_loss_end(&ends->loss, pages_between(ends->thread_heap + after.size,
							 ends->thread_heap + ends->before.size));
	/* Empty heaps that came before it have gone too. */
	if (!after.size)
		pages_lose_vacant((struct span){0, UINTPTR_MAX});
}

static ALWAYS_INLINE void note_heaps(struct heap_ends *ends, const void *block)
{
	ends->loss = page_loss_unforeseen();
	pages_check_break();
	ends->thread_heap = 0;
	if (header_of(block).size_and_flags & CHUNK_IN_THREAD_HEAP)
		note_thread_heap(ends, (uintptr_t)block);
}

static ALWAYS_INLINE void settle_heaps(const struct heap_ends *ends)
{
	pages_check_break();
	if (ends->thread_heap)
		settle_thread_heap(ends);
}

static NOINLINE void free_mapping(void *block)
{
	struct page_loss loss = pages_leaving(mapping_of(block));

	NEXT(free)(block);
	pages_left(&loss, loss.closed);
}

static NOINLINE void free_watched(void *block)
{
	struct heap_ends ends;

	if (header_of(block).size_and_flags & CHUNK_OWN_MAPPING) {
		free_mapping(block);
		return;
	}
	note_heaps(&ends, block);
	NEXT(free)(block);
	settle_heaps(&ends);
}

/* dlsym() may itself free the text of an earlier error, which is then let go. */
static COLD void free_first(void *block)
{
	static THREAD_LOCAL volatile bool looking;

	if (looking)
		return;
	looking = true;
	store_relaxed(&next_free, NEXT(free));
	looking = false;
	load_relaxed (&next_free)(block);
}

static ALWAYS_INLINE void free_block(void *block)
{
	void (*next)(void *block) = load_relaxed(&next_free);

	announce_block(block);
	if (unlikely(!next))
		free_first(block);
	else if (is_watched(block) &&
		 header_of(block).size_and_flags > (CHUNK_FAST_MAX | CHUNK_FLAGS))
		free_watched(block);
	else
		next(block);
}

EXPORT void free(void *block)
{
	if (!sockets_in_use()) {
		free_block(block);
		return;
	}
	signals_hold();
	free_block(block);
	signals_release();
}

static void *resize_mapping(void *block, size_t size)
{
	struct span mapping = mapping_of(block);
	uintptr_t address = (uintptr_t)block;
	size_t length =
		size > PTRDIFF_MAX ? mapping.end - mapping.start : address - mapping.start + size;
	struct page_loss loss =
		unmapping_begin(size ? pages_lost_by_resizing(mapping, length) : mapping);
	struct span lost = mapping;
	void *resized;

	sentry_look_away(mapping);
	resized = NEXT(realloc)(block, size);
	if ((uintptr_t)resized == address)
		lost.start = mapping_of(resized).end;
	unmapping_end(&loss, !resized && size ? NO_SPAN : lost);
	sentry_look_again(mapping);
	return resized;
}

static void *resize_block(void *block, size_t size)
{
	struct heap_ends ends;
	void *resized;

	announce_block(block);
	pages_check_break();
	if (!is_watched(block))
		return NEXT(realloc)(block, size);
	if (header_of(block).size_and_flags & CHUNK_OWN_MAPPING)
		return resize_mapping(block, size);
	note_heaps(&ends, block);
	resized = NEXT(realloc)(block, size);
	settle_heaps(&ends);
	return resized;
}

EXPORT void *realloc(void *block, size_t size)
{
	void *resized;

	if (!sockets_in_use())
		return resize_block(block, size);
	signals_hold();
	resized = resize_block(block, size);
	signals_release();
	return resized;
}

EXPORT int malloc_trim(size_t spare)
{
	bool held = sockets_in_use();
	int result;

	if (held)
		signals_hold();
	pages_check_break();
	result = pages_trim_heaps(spare);
	pages_check_break();
	if (held)
		signals_release();
	return result;
}
