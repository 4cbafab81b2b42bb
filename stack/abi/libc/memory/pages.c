/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that unmap or replace pages, which regions must then lose. */
#include "stack/abi/libc/wrapper.h"

#include "stack/abi/libc/memory/pages.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "stack/base/fork.h"
#include "stack/mem/guard.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

/*
 * UCX, libfabric and Open MPI find munmap() and its kin by dlsym(), and patch their code, so as to
 * see the calls that malloc makes inside the C library. They must find that library's, not ours.
 * Programs are linked to these names at its first version, and dlsym() passes over a definition
 * that has only a version and is not the default.
 */
#if defined(__x86_64__)
#define FIRST_VERSION "GLIBC_2.2.5"
#else
#define FIRST_VERSION "GLIBC_2.17"
#endif

#if __has_attribute(symver)
#define LINKED_ONLY(name)                                                                          \
	EXPORT __attribute__((symver(#name "@" FIRST_VERSION))) __typeof__(name) watched_##name
#else
#define LINKED_ONLY(name)                                                                          \
	__asm__(".symver watched_" #name ", " #name "@" FIRST_VERSION);                            \
	EXPORT __typeof__(name) watched_##name
#endif

LINKED_ONLY(munmap);
LINKED_ONLY(mremap);
LINKED_ONLY(madvise);
LINKED_ONLY(shmat);
LINKED_ONLY(shmdt);
LINKED_ONLY(brk);
LINKED_ONLY(sbrk);

/* A call that came by syscall() must not reach a patched function, which may have made it. */
enum call_route {
	BY_FUNCTION,
	BY_NUMBER,
};

#define PASS_ON(route, name, ...)                                                                  \
	((route) == BY_FUNCTION ? (long)NEXT(name)(__VA_ARGS__)                                    \
				: bare_syscall(SYS_##name, __VA_ARGS__))

static atomic_bool has_pages_for_no_child;

/* None if the kernel will refuse the range. */
static struct span pages_at(const void *address, size_t length)
{
	uintptr_t start = (uintptr_t)address;

	return start % getpagesize() ? NO_SPAN : pages_between(start, start + length);
}

struct page_loss pages_leaving(struct span expected)
{
	announce_giving_back(expected, false);
	sentry_look_away(expected);
	return unmapping_begin(expected);
}

void pages_left(const struct page_loss *loss, struct span lost)
{
	unmapping_end(loss, lost);
	sentry_look_again(loss->closed);
}

struct vacancy_search {
	const struct page_loss *loss;
	struct span rest;
};

static bool lose_what_lies_before(const struct mapping_entry *mapping, void *context)
{
	struct vacancy_search *search = context;

	page_loss_end(search->loss,
		      span_overlap(search->rest, (struct span){0, mapping->span.start}));
	search->rest.start = mapping->span.end;
	return !span_empty(search->rest);
}

void pages_lose_vacant(struct span span)
{
	struct page_loss loss = page_loss_unforeseen();
	struct vacancy_search search = {&loss, span};

	if (backing_overlaps(span) && mappings_visit(span.start, lose_what_lies_before, &search))
		page_loss_end(&loss, search.rest);
}

/*
 * A new mapping's pages are not those of any region, even where the old ones went unseen: inside
 * the C library or the loader, or by an inline system call. No copy is waited for, since the caller
 * may hold an engine; pages that it meant to replace were closed beforehand.
 */
static long end_mapping(const struct page_loss *loss, long address, size_t length)
{
	page_loss_end(loss, address == -1 ? NO_SPAN : pages_at((void *)address, length));
	sentry_look_again(loss->closed);
	return address;
}

static long map(enum call_route route, void *address, size_t length, int protection, int flags,
		int fd, off_t offset)
{
	bool replaces = flags & MAP_FIXED && !(flags & MAP_FIXED_NOREPLACE);
	struct page_loss loss = pages_leaving(replaces ? pages_at(address, length) : NO_SPAN);

	return end_mapping(&loss,
			   PASS_ON(route, mmap, address, length, protection, flags, fd, offset),
			   length);
}

static long unmap(enum call_route route, void *address, size_t length)
{
	struct page_loss loss = pages_leaving(pages_at(address, length));
	long result = PASS_ON(route, munmap, address, length);

	pages_left(&loss, result ? NO_SPAN : loss.closed);
	return result;
}

static bool is_vacant(struct span span)
{
	int error = errno;
	size_t length = span.end - span.start;
	long trial = bare_syscall(SYS_mmap, span.start, length, PROT_NONE,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0L);

	if (trial != -1)
		bare_syscall(SYS_munmap, trial, length);
	errno = error;
	return (uintptr_t)trial == span.start;
}

struct span pages_lost_by_resizing(struct span mapping, size_t new_length)
{
	uintptr_t new_end = align_up(mapping.start + new_length, getpagesize());

	if (new_end < mapping.start)
		return NO_SPAN;
	if (new_end <= mapping.end)
		return (struct span){new_end, mapping.end};
	return backing_overlaps(mapping) && !is_vacant((struct span){mapping.end, new_end})
		       ? mapping
		       : NO_SPAN;
}

static struct span pages_lost_by_remapping(struct span old, size_t new_length, int flags)
{
	if (span_empty(old) || !new_length)
		return NO_SPAN;
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP))
		return old;
	if (flags & MREMAP_MAYMOVE || new_length < old.end - old.start)
		return pages_lost_by_resizing(old, new_length);
	return NO_SPAN;
}

static long remap(enum call_route route, void *address, size_t length, size_t new_length, int flags,
		  void *target)
{
	struct span old = pages_at(address, length);
	struct page_loss from = pages_leaving(pages_lost_by_remapping(old, new_length, flags));
	struct page_loss to =
		pages_leaving(flags & MREMAP_FIXED ? pages_at(target, new_length) : NO_SPAN);
	long result;

	/* The kernel takes only a range that is all watched, or all not. */
	sentry_look_away(old);
	result = PASS_ON(route, mremap, address, length, new_length, flags, target);
	if (result == (long)address) {
		unmapping_end(&from, pages_between(old.start + new_length, old.end));
		unmapping_end(&to, pages_between(old.end, old.start + new_length));
	} else {
		unmapping_end(&from, result == -1 ? NO_SPAN : old);
		end_mapping(&to, result, new_length);
	}
	sentry_look_again(old);
	return result;
}

/* Narrows a span to its first run of private mappings, if there is a list to tell them by. */
static bool narrow_to_private(const struct mapping_entry *mapping, void *context)
{
	struct span *span = context;

	if (mapping->shared && mapping->span.start <= span->start)
		span->start = mapping->span.end;
	else if (mapping->shared)
		span->end = MIN(span->end, mapping->span.start);
	return mapping->span.end < span->end;
}

static long discard(enum call_route route, struct span pages, int advice)
{
	struct page_loss loss;
	long result;

	announce_giving_back(pages, false);
	loss = unmapping_begin(pages);
	result = PASS_ON(route, madvise, (void *)pages.start, pages.end - pages.start, advice);
	/* With ENOMEM, it has still been applied to what is mapped. */
	unmapping_end(&loss, result && errno != ENOMEM ? NO_SPAN : loss.closed);
	return result;
}

static bool discards(int advice)
{
	return advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_REMOVE ||
	       advice == MADV_GUARD_INSTALL;
}

/*
 * Allocators give pages back like this. MADV_DONTNEED leaves a shared mapping the pages that it
 * had. MADV_FREE would leave a card's pinned pages in place, so it takes none here either.
 */
static long advise(enum call_route route, void *address, size_t length, int advice)
{
	struct span rest = pages_at(address, length);

	if (advice == MADV_REMOVE && !span_empty(rest))
		return discard(route, rest, advice);
	while (discards(advice) && backing_overlaps(rest)) {
		struct span run = rest;

		mappings_visit(run.start, narrow_to_private, &run);
		if (!span_empty(run))
			discard(route, run, advice);
		rest.start = run.end;
	}
	return PASS_ON(route, madvise, address, length, advice);
}

/* The kernel takes such advice only for the caller's own process, and says how far it came. */
static long advise_ranges(int process, const struct iovec *ranges, size_t count, int advice,
			  unsigned int flags)
{
	long result = bare_syscall(SYS_process_madvise, process, ranges, count, advice, flags);
	struct iovec range;

	for (long left = discards(advice) && backing_any() ? result : 0;
	     left > 0 && guarded_copy(&range, ranges++, sizeof(range)); left -= (long)range.iov_len)
		if (backing_overlaps(pages_at(range.iov_base, range.iov_len)))
			advise(BY_NUMBER, range.iov_base, range.iov_len, advice);
	return result;
}

static long rearrange(void *address, size_t length, int protection, size_t page, int flags)
{
	uintptr_t mask = -(uintptr_t)getpagesize();
	struct page_loss loss =
		pages_leaving(pages_at((void *)((uintptr_t)address & mask), length & mask));
	long result = bare_syscall(SYS_remap_file_pages, address, length, protection, page, flags);

	pages_left(&loss, result ? NO_SPAN : loss.closed);
	return result;
}

static long attach_segment(enum call_route route, int id, const void *address, int flags)
{
	uintptr_t start = (uintptr_t)address & (flags & SHM_RND ? -(uintptr_t)SHMLBA : UINTPTR_MAX);
	struct shmid_ds segment;
	size_t length = shmctl(id, IPC_STAT, &segment) ? 0 : segment.shm_segsz;
	struct page_loss loss = pages_leaving(
		flags & SHM_REMAP && start ? pages_at((void *)start, length) : NO_SPAN);

	return end_mapping(&loss, PASS_ON(route, shmat, id, address, flags), length);
}

struct segment_search {
	struct span found;
	uint64_t inode;
};

/* mprotect() may have split the attachment into several mappings. */
static bool extend_segment(const struct mapping_entry *mapping, void *context)
{
	struct segment_search *search = context;

	if (!mapping->shared || mapping->span.start != search->found.end ||
	    mapping->offset != mapping->span.start - search->found.start ||
	    (!span_empty(search->found) && mapping->inode != search->inode))
		return false;
	search->found.end = mapping->span.end;
	search->inode = mapping->inode;
	return true;
}

/* The parts that lie behind a hole are only seen to have gone. */
static long detach_segment(enum call_route route, const void *address)
{
	struct segment_search search = {.found = {(uintptr_t)address, (uintptr_t)address}};

	mappings_visit((uintptr_t)address, extend_segment, &search);
	struct page_loss loss = pages_leaving(search.found);
	long result = PASS_ON(route, shmdt, address);

	pages_left(&loss, result ? NO_SPAN : loss.closed);
	if (!result)
		pages_lose_vacant((struct span){search.found.end, UINTPTR_MAX});
	return result;
}

/* The kernel ignores a break that it does not like, so only the outcome tells what went. */
static long set_break_by_number(long address)
{
	struct page_loss loss = page_loss_unforeseen();
	long before = bare_syscall(SYS_brk, 0L);
	long after = bare_syscall(SYS_brk, address);

	unmapping_end(&loss, pages_between(after, before));
	return after;
}

/* Sanitizers chain to this by dlsym(), and the caches lose nothing by patching ours. */
EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (protection & PROT_EXEC)
		sockets_expect_made_code();
	if (!backing_any())
		return NEXT(mmap)(address, length, protection, flags, fd, offset);
	return (void *)map(BY_FUNCTION, address, length, protection, flags, fd, offset);
}

ALSO_NAMED(mmap64, mmap);

EXPORT int mprotect(void *address, size_t length, int protection)
{
	if (protection & PROT_EXEC && CALLED_BY_PROGRAM())
		sockets_expect_made_code();
	return NEXT(mprotect)(address, length, protection);
}

int watched_munmap(void *address, size_t length)
{
	return backing_any() ? (int)unmap(BY_FUNCTION, address, length)
			     : NEXT(munmap)(address, length);
}

void *watched_mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	va_list arguments;
	void *target;

	va_start(arguments, flags);
	target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
	va_end(arguments);
	if (!backing_any())
		return NEXT(mremap)(address, length, new_length, flags, target);
	return (void *)remap(BY_FUNCTION, address, length, new_length, flags, target);
}

int watched_madvise(void *address, size_t length, int advice)
{
	if (advice == MADV_DONTFORK && CALLED_BY_PROGRAM())
		has_pages_for_no_child = true;
	return backing_any() ? (int)advise(BY_FUNCTION, address, length, advice)
			     : NEXT(madvise)(address, length, advice);
}

EXPORT ssize_t process_madvise(int process, const struct iovec *ranges, size_t count, int advice,
			       unsigned int flags)
{
	return advise_ranges(process, ranges, count, advice, flags);
}

EXPORT int remap_file_pages(void *address, size_t length, int protection, size_t page, int flags)
{
	return (int)rearrange(address, length, protection, page, flags);
}

static void lose_all_vacant(void)
{
	int error = errno;

	if (backing_any())
		pages_lose_vacant((struct span){0, UINTPTR_MAX});
	errno = error;
}

/* The loader unmaps by instructions of its own. */
EXPORT int dlclose(void *library)
{
	int result = NEXT(dlclose)(library);

	lose_all_vacant();
	return result;
}

static void in_child(void)
{
	if (has_pages_for_no_child)
		lose_all_vacant();
}

CONSTRUCTOR(RANK_MEMORY + 1) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}

void *watched_shmat(int id, const void *address, int flags)
{
	return backing_any() ? (void *)attach_segment(BY_FUNCTION, id, address, flags)
			     : NEXT(shmat)(id, address, flags);
}

int watched_shmdt(const void *address)
{
	return backing_any() ? (int)detach_segment(BY_FUNCTION, address) : NEXT(shmdt)(address);
}

_Atomic uintptr_t known_break;

void pages_follow_break(void)
{
	struct page_loss loss = page_loss_unforeseen();
	uintptr_t now = program_break();
	uintptr_t before = atomic_exchange(&known_break, now);

	if (backing_any())
		page_loss_end(&loss, pages_between(now, before));
}

static struct page_loss before_moving_break(void)
{
	pages_check_break();
	return page_loss_unforeseen();
}

int watched_brk(void *address)
{
	struct page_loss loss = before_moving_break();
	uintptr_t before = program_break();
	int result = NEXT(brk)(address);

	if (backing_any())
		unmapping_end(&loss, pages_between(program_break(), before));
	return result;
}

void *watched_sbrk(intptr_t increment)
{
	struct page_loss loss = before_moving_break();
	uintptr_t before = program_break();
	void *result = NEXT(sbrk)(increment);

	if (backing_any())
		unmapping_end(&loss, pages_between(program_break(), before));
	return result;
}

void pages_expect_userfaultfd(void)
{
	mappings_always_fault_in();
	sentry_retire();
}

bool is_unmapping_syscall(long number)
{
	return number == SYS_mmap || number == SYS_munmap || number == SYS_mremap ||
	       number == SYS_madvise || number == SYS_shmat || number == SYS_shmdt ||
	       number == SYS_brk || number == SYS_process_madvise || number == SYS_remap_file_pages;
}

long unmapping_syscall(long number, const long arguments[6])
{
	void *address = (void *)arguments[0];

	switch (number) {
	case SYS_mmap:
		return map(BY_NUMBER, address, arguments[1], (int)arguments[2], (int)arguments[3],
			   (int)arguments[4], arguments[5]);
	case SYS_munmap:
		return unmap(BY_NUMBER, address, arguments[1]);
	case SYS_mremap:
		return remap(BY_NUMBER, address, arguments[1], arguments[2], (int)arguments[3],
			     (void *)arguments[4]);
	case SYS_madvise:
		if ((int)arguments[2] == MADV_DONTFORK)
			has_pages_for_no_child = true;
		return advise(BY_NUMBER, address, arguments[1], (int)arguments[2]);
	case SYS_process_madvise:
		return advise_ranges((int)arguments[0], (void *)arguments[1], arguments[2],
				     (int)arguments[3], (unsigned int)arguments[4]);
	case SYS_remap_file_pages:
		return rearrange(address, arguments[1], (int)arguments[2], arguments[3],
				 (int)arguments[4]);
	case SYS_shmat:
		return attach_segment(BY_NUMBER, (int)arguments[0], (void *)arguments[1],
				      (int)arguments[2]);
	case SYS_shmdt:
		return detach_segment(BY_NUMBER, address);
	default:
		return set_break_by_number(arguments[0]);
	}
}
