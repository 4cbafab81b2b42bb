/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Protection domains, and the regions and windows that their keys name. A region's page size is
 * its own: nothing here knows the host's. Calls return 0 or -errno.
 */
#pragma once

#include <infiniband/verbs.h>

#include "stack/base/spinlock.h"

#define REGION_PAGE_MIN (UINT64_C(1) << 12)
#define REGION_PAGE_MAX (UINT64_C(1) << 31)

/* Access flags that rdma-core 44 has no names for. */
#define ACCESS_FLUSH_GLOBAL (1U << 8)
#define ACCESS_FLUSH_PERSISTENT (1U << 9)
/* Every region has this and no window does, so an lkey cannot name a window. */
#define ACCESS_LOCAL_READ (1U << 31)

struct backing;
struct key_table;

struct pd {
	struct key_table *keys;
	atomic_uint users; /* regions, windows, queue pairs and shared receive queues */
};

/* What to register. */
struct region_layout {
	void *address;	    /* one virtual range; */
	void *const *pages; /* or, unless NULL, a list of pages, */
	size_t page_count;
	size_t offset;	  /* with the first byte this far into the first of them */
	size_t page_size; /* 0 for a range whose page size does not matter */
	uint64_t length;
	uint64_t iova;
	/*
	 * enum ibv_access_flags. IBV_ACCESS_ON_DEMAND skips the check that the memory is mapped,
	 * so address 0 with length UINT64_MAX names the whole address space.
	 */
	unsigned int access;
	bool null; /* reads give zeros and writes vanish */
};

/* A place in registered memory, whichever way that is laid out. */
struct cursor {
	uint64_t position; /* an address; with `pages`, bytes from the start of the first page */
	void *const *pages;
	uint8_t page_shift;
	bool null;
};

enum region_kind {
	REGION_MEMORY,
	REGION_WINDOW_1 = IBV_MW_TYPE_1,
	REGION_WINDOW_2 = IBV_MW_TYPE_2,
};

/* A memory region or a memory window. Outside this room, only `key` is read. */
struct region {
	_Atomic uint32_t key; /* both the lkey and the rkey */
	struct spinlock lock; /* of a window, which one engine may bind while another uses it */
	unsigned int access;
	uint32_t bound_to; /* of a type 2 window */
	struct pd *pd;
	uint64_t iova;
	/*
	 * `length`, until a page is first at risk; from then on 0. The data path checks its bounds
	 * against this, so only a region that may have lost pages is asked which: see backing.h.
	 */
	_Atomic uint64_t intact_length;
	struct cursor start;
	enum region_kind kind;
	uint64_t length;
	struct backing *backing; /* or NULL */
	struct region *parent;	 /* the region that a window is bound to */
	uint64_t dma_address;	 /* where a NIC finds the first byte, or 0: see dma.h */
	atomic_uint windows;	 /* bound to this region */
};

/* A bind, as a work request carries it. */
struct window_bind {
	uint32_t window_key; /* any key that the window has had */
	uint32_t new_key;    /* only its low byte counts */
	uint32_t region_key;
	unsigned int access;
	uint64_t address;
	uint64_t length;
	enum region_kind kind;
};

int region_create(struct pd *pd, const struct region_layout *layout, struct region **region);
int window_create(struct pd *pd, enum region_kind kind, struct region **window);

/*
 * Ending a region or a window takes two steps. After the first, no new access finds it; -EBUSY
 * means that windows are bound to it. The second must wait until every engine has been let go of.
 */
int region_revoke(struct region *region);
void region_free(struct region *region);

/* Whether none of its memory has been unmapped. */
bool region_is_whole(const struct region *region);

/* For re-registration: the two regions exchange keys. -EBUSY if windows are bound to `old`. */
int region_pass_key(struct region *old, struct region *fresh);

/* Checks a range of an on-demand region, as ibv_advise_mr() must, and may fault it in. */
int region_advise(const struct pd *pd, const struct ibv_sge *range, bool write, bool fault);

/* These two run on an engine, for the queue pair that has this serial: see struct accessor. */
int window_bind(const struct pd *pd, uint32_t serial, const struct window_bind *bind);
int window_invalidate(const struct pd *pd, uint32_t serial, uint32_t key);
/* Why window_bind() would refuse, in words; or NULL. */
const char *window_bind_flaw(const struct pd *pd, const struct window_bind *bind);
