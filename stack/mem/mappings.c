/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/mem/inner_lock.h"

/* PROCMAP_QUERY, of Linux 6.11. */
#define QUERY_MAPPING 0xc0686611
#define QUERY_READABLE 0x01
#define QUERY_WRITABLE 0x02
#define QUERY_EXECUTABLE 0x04
#define QUERY_SHARED 0x08
#define QUERY_THIS_OR_NEXT 0x10

struct query {
	uint64_t size;
	uint64_t flags;
	uint64_t address;
	uint64_t start;
	uint64_t end;
	uint64_t access;
	uint64_t page_size;
	uint64_t offset;
	uint64_t inode;
	uint32_t major;
	uint32_t minor;
	uint64_t unused[3];
};

struct mapping_walk {
	uintptr_t from;
	bool (*visit)(const struct mapping_entry *mapping, void *context);
	void *context;
};

struct coverage {
	const struct span *next; /* the first that is not known to be mapped */
	const struct span *end;
	bool writable;
	struct span usable; /* the latest run of adjacent mappings with that access */
};

/* Calls under it are bare system calls, which neither a wrapper nor a cancellation can divert. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool inside;
static atomic_int list_fd = -1;
static atomic_bool always_fault_in;
static atomic_bool checked_a_file;
static const struct mapping_watcher *watcher;

/* /proc/self/maps is empty once the main thread has exited. */
void mappings_reopen(void)
{
	int fd = descriptor_keep(
		(int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC));

	if (fd < 0)
		return;
	inner_lock(&lock, &inside);
	fd = atomic_exchange(&list_fd, fd);
	inner_unlock(&lock, &inside);
	descriptor_close(fd);
}

void mappings_open(void)
{
	if (list_fd < 0)
		mappings_reopen();
}

static bool walk_by_query(struct mapping_walk *walk)
{
	for (;;) {
		struct query query = {
			.size = sizeof(query), .flags = QUERY_THIS_OR_NEXT, .address = walk->from};

		if (syscall(SYS_ioctl, list_fd, QUERY_MAPPING, &query))
			return errno == ENOENT;
		struct mapping_entry mapping = {
			.span = {query.start, query.end},
			.readable = query.access & QUERY_READABLE,
			.writable = query.access & QUERY_WRITABLE,
			.executable = query.access & QUERY_EXECUTABLE,
			.shared = query.access & QUERY_SHARED,
			.offset = query.offset,
			.inode = query.inode,
			.device = makedev(query.major, query.minor),
		};

		if (!walk->visit(&mapping, walk->context))
			return true;
		walk->from = query.end;
	}
}

/* A line starts like "7f00-7f80 rw-p 00001000 08:01 1234". Returns whether to go on. */
static bool visit_line(const char *line, struct mapping_walk *walk)
{
	struct mapping_entry mapping;
	unsigned int major;
	char *rest;

	mapping.span.start = strtoull(line, &rest, 16);
	mapping.span.end = strtoull(rest + 1, &rest, 16);
	if (mapping.span.end <= walk->from)
		return true;
	walk->from = mapping.span.end;
	mapping.readable = rest[1] == 'r';
	mapping.writable = rest[2] == 'w';
	mapping.executable = rest[3] == 'x';
	mapping.shared = rest[4] == 's';
	mapping.offset = strtoull(rest + 5, &rest, 16);
	major = (unsigned int)strtoul(rest, &rest, 16);
	mapping.device = makedev(major, (unsigned int)strtoul(rest + 1, &rest, 16));
	mapping.inode = strtoull(rest, &rest, 10);
	mapping.name = rest + strspn(rest, " ");
	return walk->visit(&mapping, walk->context);
}

static bool walk_by_text(struct mapping_walk *walk)
{
	static char text[4096];
	char line[128] = "";
	size_t filled = 0;
	ssize_t length;

	for (off_t at = 0; (length = syscall(SYS_pread64, list_fd, text, sizeof(text), at)) > 0;
	     at += length) {
		for (ssize_t i = 0; i < length; i++) {
			if (text[i] != '\n') {
				line[filled] = text[i];
				filled += filled < sizeof(line) - 1;
				continue;
			}
			line[filled] = '\0';
			filled = 0;
			if (!visit_line(line, walk))
				return true;
		}
	}
	return !length;
}

static bool walk_list(struct mapping_walk walk, bool wants_names)
{
	int error = errno;
	bool listed;

	if (!inner_lock(&lock, &inside))
		return false;
	listed = list_fd >= 0 && ((!wants_names && walk_by_query(&walk)) || walk_by_text(&walk));
	inner_unlock(&lock, &inside);
	errno = error;
	return listed;
}

bool mappings_visit(uintptr_t from,
		    bool (*visit)(const struct mapping_entry *mapping, void *context),
		    void *context)
{
	return walk_list((struct mapping_walk){from, visit, context}, false);
}

bool mappings_visit_named(bool (*visit)(const struct mapping_entry *mapping, void *context),
			  void *context)
{
	return walk_list((struct mapping_walk){0, visit, context}, true);
}

static int by_start(const void *left, const void *right)
{
	const struct span *a = left;
	const struct span *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

static bool cover(const struct mapping_entry *mapping, void *context)
{
	struct coverage *coverage = context;
	bool is_checked = !span_empty(span_overlap(mapping->span, *coverage->next));

	if (coverage->writable ? mapping->writable : mapping->readable) {
		if (mapping->span.start > coverage->usable.end)
			coverage->usable.start = mapping->span.start;
		coverage->usable.end = mapping->span.end;
		if (is_checked && mapping->inode)
			checked_a_file = true;
		if (is_checked && watcher)
			watcher->watch(mapping->span);
	}
	while (coverage->next != coverage->end && coverage->next->start >= coverage->usable.start &&
	       coverage->next->end <= coverage->usable.end)
		coverage->next++;
	return coverage->next != coverage->end && coverage->next->end > mapping->span.end;
}

static bool cover_by_list(struct coverage *coverage)
{
	return mappings_visit(coverage->next->start, cover, coverage);
}

static void cover_by_faulting(struct coverage *coverage)
{
	for (; coverage->next != coverage->end; coverage->next++) {
		uintptr_t start = coverage->next->start & -(uintptr_t)getpagesize();

		if (madvise((void *)start, coverage->next->end - start,
			    coverage->writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
			return;
	}
}

bool mappings_checked_a_file(void)
{
	return checked_a_file;
}

void mappings_always_fault_in(void)
{
	always_fault_in = true;
}

void mappings_set_watcher(const struct mapping_watcher *chosen)
{
	watcher = chosen;
}

int mappings_check(struct span *spans, size_t count, bool writable)
{
	struct coverage coverage = {spans, spans + count, writable, NO_SPAN};
	int error = watcher ? watcher->prepare() : 0;

	if (error)
		return error;
	qsort(spans, count, sizeof(*spans), by_start);
	if (!cover_by_list(&coverage)) {
		mappings_reopen();
		if (!cover_by_list(&coverage))
			cover_by_faulting(&coverage);
	}
	if (coverage.next != coverage.end)
		return refuse(
			EFAULT, "register: %#" PRIxPTR "-%#" PRIxPTR " is not all mapped for %s",
			coverage.next->start, coverage.next->end, writable ? "writing" : "reading");
	if (always_fault_in) {
		coverage.next = spans;
		cover_by_faulting(&coverage);
	}
	return 0;
}

/* The parent's list has been closed, and the child may be about to confine itself. */
static void reopen_in_child(void)
{
	int error = errno;

	pthread_mutex_init(&lock, NULL);
	if (atomic_exchange(&list_fd, -1) >= 0)
		mappings_reopen();
	errno = error;
}

CONSTRUCTOR(RANK_MEMORY) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, reopen_in_child);
}
