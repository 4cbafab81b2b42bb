/* SPDX-License-Identifier: BSD-3-Clause */
/* Registered memory: how much there is, and whether it is freed too soon. Safe from any thread. */
#pragma once

#include "stack/mem/region.h"

struct checked_region;

/* Returns NULL if there is nothing to check or no memory, which removal then passes over. */
struct checked_region *checked_region_add(uint32_t key, const struct region_layout *layout);
void checked_region_remove(struct checked_region *region);

/* An unmapping may be made inside an allocator, so it is reported only at removal, or by this. */
void regions_report_unmapped(void);

/* The last region that its owner looked up. Start with zeros. */
struct region_memo {
	uint64_t era;
	uint32_t key;
	uint64_t iova;
	uint64_t length;
	uintptr_t address;
};

extern _Atomic uint64_t regions_era;
void region_memo_renew(struct region_memo *memo, uint32_t key) NOINLINE;

/* Where an entry's bytes are; or 0, for a page list, a null region, or a wrong key or range. */
static inline uintptr_t region_locate(struct region_memo *memo, const struct ibv_sge *sge)
{
	if (unlikely(memo->key != sge->lkey || memo->era != load_relaxed(&regions_era)))
		region_memo_renew(memo, sge->lkey);
	uint64_t offset = sge->addr - memo->iova;

	return offset < memo->length && sge->length && sge->length <= memo->length - offset
		       ? memo->address + offset
		       : 0;
}
