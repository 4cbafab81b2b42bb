/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The kernel's list of this process's mappings. Its descriptor is kept, since the process may later
 * leave /proc behind or run out of descriptors. Safe from any thread.
 */
#pragma once

#include "stack/mem/span.h"

struct mapping_entry {
	struct span span;
	bool readable;
	bool writable;
	bool executable;
	bool shared;
	uint64_t offset; /* in its file */
	uint64_t inode;
	uint64_t device;
	const char *name; /* its start; only for mappings_visit_named() */
};

/* The C library's record of the program break. */
extern void *__curbrk;

static inline uintptr_t program_break(void)
{
	return (uintptr_t)__atomic_load_n(&__curbrk, __ATOMIC_RELAXED);
}

/* Opens the list, if it is not open and can be. */
void mappings_open(void);
/* As text, it ends with the thread that opened it. */
void mappings_reopen(void);

/*
 * Shows the mappings that end above `from`, in order, while `visit` returns true. It allocates
 * nothing, nor may `visit`. Returns false if there is no list.
 */
bool mappings_visit(uintptr_t from,
		    bool (*visit)(const struct mapping_entry *mapping, void *context),
		    void *context);
bool mappings_visit_named(bool (*visit)(const struct mapping_entry *mapping, void *context),
			  void *context);

/*
 * Makes every later check fault its pages in. A program that uses userfaultfd may count on that:
 * libfabric watches what it has registered, and never serves a fault there.
 */
void mappings_always_fault_in(void);

/* Whoever must learn of the end of the mappings that are checked. */
struct mapping_watcher {
	int (*prepare)(void);		    /* before each check; -errno fails that */
	void (*watch)(struct span mapping); /* under the rules of a visit */
};

void mappings_set_watcher(const struct mapping_watcher *chosen);

/*
 * Sorts `spans`. Returns 0, or -EFAULT if a byte is not mapped with that access. No page is
 * touched, unless there is no list: they are then faulted in, as pinning them would.
 */
int mappings_check(struct span *spans, size_t count, bool writable);
/* Whether any span so far has been in a file's mapping. */
bool mappings_checked_a_file(void);
