/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that take pages from a file, and so from each mapping of it. */
#include "stack/abi/libc/wrapper.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "stack/abi/libc/memory/pages.h"

struct file_cut {
	struct stat file;
	struct span offsets; /* whole pages */
	bool takes_private_copies;
};

struct cut_search {
	const struct file_cut *cut;
	struct span found;
};

static bool find_cut_pages(const struct mapping_entry *mapping, void *context)
{
	struct cut_search *search = context;
	const struct file_cut *cut = search->cut;
	uintptr_t base = mapping->span.start - mapping->offset;
	struct span part = span_overlap(cut->offsets,
					(struct span){mapping->offset, mapping->span.end - base});

	if (mapping->inode != cut->file.st_ino || mapping->device != cut->file.st_dev ||
	    !(mapping->shared || cut->takes_private_copies) || span_empty(part) ||
	    base + part.end <= search->found.end)
		return true;
	search->found = (struct span){MAX(base + part.start, search->found.end), base + part.end};
	return false;
}

/* Moves on to the next pages that the cut takes, and returns whether there are any. */
static bool next_cut_pages(struct cut_search *search)
{
	uintptr_t from = search->found.end;

	if (!span_empty(search->cut->offsets))
		mappings_visit(from, find_cut_pages, search);
	return search->found.end != from;
}

/* The file is `path`, or if that is NULL, `fd`. */
static void begin_cut(struct file_cut *cut, int fd, const char *path)
{
	int error = errno;

	if (span_empty(cut->offsets) || !mappings_checked_a_file() ||
	    NEXT(fstatat)(fd, path ?: "", &cut->file, path ? 0 : AT_EMPTY_PATH))
		cut->offsets = NO_SPAN;
	else if (S_ISREG(cut->file.st_mode))
		cut->offsets = span_overlap(cut->offsets, pages_between(0, cut->file.st_size));
	errno = error;
	for (struct cut_search search = {.cut = cut}; next_cut_pages(&search);)
		unmapping_begin(search.found);
}

static int end_cut(const struct file_cut *cut, long result)
{
	struct page_loss loss = page_loss_unforeseen();

	for (struct cut_search search = {.cut = cut}; next_cut_pages(&search);) {
		loss.closed = search.found;
		unmapping_end(&loss, result ? NO_SPAN : loss.closed);
	}
	return (int)result;
}

static struct file_cut cut_from(off_t offset)
{
	return (struct file_cut){.offsets = pages_between(offset, INT64_MAX),
				 .takes_private_copies = true};
}

/* A page that is only zeroed in part stays. */
static struct file_cut cut_by_allocating(int mode, off_t offset, off_t length)
{
	uintptr_t end = ((uintptr_t)offset + length) & -(uintptr_t)getpagesize();

	if (mode & (FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE))
		return cut_from(offset);
	if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE) && length > 0)
		return (struct file_cut){.offsets = pages_between(offset, end)};
	return (struct file_cut){0};
}

EXPORT int fallocate(int fd, int mode, off_t offset, off_t length)
{
	struct file_cut cut = cut_by_allocating(mode, offset, length);

	begin_cut(&cut, fd, NULL);
	return end_cut(&cut, NEXT(fallocate)(fd, mode, offset, length));
}

EXPORT int ftruncate(int fd, off_t length)
{
	struct file_cut cut = cut_from(length);

	begin_cut(&cut, fd, NULL);
	return end_cut(&cut, NEXT(ftruncate)(fd, length));
}

EXPORT int truncate(const char *path, off_t length)
{
	struct file_cut cut = cut_from(length);

	begin_cut(&cut, path ? AT_FDCWD : -1, path);
	return end_cut(&cut, NEXT(truncate)(path, length));
}

ALSO_NAMED(fallocate64, fallocate);
ALSO_NAMED(ftruncate64, ftruncate);
ALSO_NAMED(truncate64, truncate);

bool is_cutting_syscall(long number)
{
	return number == SYS_fallocate || number == SYS_ftruncate || number == SYS_truncate;
}

long cutting_syscall(long number, const long words[6])
{
	if (number == SYS_fallocate)
		return fallocate((int)words[0], (int)words[1], words[2], words[3]);
	return number == SYS_ftruncate ? ftruncate((int)words[0], words[1])
				       : truncate((const char *)words[0], words[1]);
}
