/* SPDX-License-Identifier: BSD-3-Clause */
/* What the wrappers that see pages come and go have in common. */
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include "stack/adapter/sentry.h"
#include "stack/adapter/unmapping.h"
#include "stack/mem/mappings.h"

/* The pages that go when the end of some memory moves down from `end` to `start`. */
static inline struct span pages_between(uintptr_t start, uintptr_t end)
{
	return (struct span){align_up(start, getpagesize()), align_up(end, getpagesize())};
}

/*
 * The pages that should go when a mapping that is free to move gets a new length: its tail, or all
 * of it if there is no room to grow.
 */
struct span pages_lost_by_resizing(struct span mapping, size_t new_length);

/* unmapping_begin() and unmapping_end(), for a call that takes the mapping along with the pages. */
struct page_loss pages_leaving(struct span expected);
void pages_left(const struct page_loss *loss, struct span lost);

/* After a call that unmaps in no foreseeable way: regions lose whatever is not mapped there now. */
void pages_lose_vacant(struct span span);

extern _Atomic uintptr_t known_break;

void pages_follow_break(void);

/*
 * The C library also shrinks its heap by inner calls, as when a thread ends. So this both follows
 * a call that may shrink it, and precedes one that may make it grow again.
 */
static ALWAYS_INLINE void pages_check_break(void)
{
	if (unlikely(program_break() != load_relaxed(&known_break)))
		pages_follow_break();
}

/* The program is making a userfaultfd of its own. */
void pages_expect_userfaultfd(void);

/* For sentry_enable(). Makes the C library's own functions come here, unless they do. */
bool pages_divert_c_library(bool in_place_of_kernel);
/* One of them that only a diversion shows, or 0; and that the program has looked it up. */
unsigned int pages_entrance_named(const char *name);
void pages_expect_use_of(unsigned int entrance);
/* malloc_trim(), which also discards free pages in the middle of a heap. Regions lose those. */
int pages_trim_heaps(size_t spare);
/* As syscall(), by an instruction of our own, which nobody diverts. */
long bare_syscall(long number, ...);

/* Whether a system call can unmap. If so, unmapping_syscall() makes it as syscall() would. */
bool is_unmapping_syscall(long number);
long unmapping_syscall(long number, const long arguments[6]);
/* The same for one that can take pages from a file. */
bool is_cutting_syscall(long number);
long cutting_syscall(long number, const long words[6]);
