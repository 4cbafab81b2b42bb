/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/regions.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "stack/base/fork.h"
#include "stack/check/finding.h"
#include "stack/mem/backing.h"
#include "stack/mem/inner_lock.h"
#include "stack/mem/intervals.h"

#define EVERYTHING ((struct span){0, UINTPTR_MAX})

enum region_fate {
	FATE_UNWATCHED, /* on demand, a page list, or already reported */
	FATE_WATCHED,
	FATE_UNMAPPED,
};

struct checked_region {
	struct interval by_key; /* empty for a page list, which has no one address */
	struct interval by_address;
	uint64_t iova;
	uint64_t pinned_bytes;
	enum region_fate fate;
	struct trace registered;
	struct trace freed;
};

struct release_search {
	struct span span;
	bool heap_block;
	struct trace now;
	bool found;
	struct checked_region copy; /* of one that is to be reported */
};

/* The wrapper of munmap() takes it, so its holder allocates nothing. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool inside;
static struct interval *keys;
static struct interval *watched;
static _Atomic uint64_t pinned_bytes;
_Atomic uint64_t regions_era = 1;

/* A registration cache keeps a region past free() on purpose, and hears if its pages go. */
static void report_freed(const struct checked_region *region)
{
	const struct span span = region->by_address.span;

	if (!trace_is_of_framework(&region->registered))
		finding_report(
			(struct finding){CHECK_FREED, &region->freed,
					 .other_title = "it was registered at",
					 .other = &region->registered},
			"memory is given back while its region (%" PRIuPTR " bytes at %#" PRIxPTR
			") is registered, so a card would go on using it: call ibv_dereg_mr() first",
			span.end - span.start, span.start);
}

static void note_release(struct interval *interval, void *context)
{
	struct checked_region *region = container_of(interval, struct checked_region, by_address);
	struct release_search *search = context;
	struct span shared = span_overlap(interval->span, search->span);

	/* A region that was rounded out to pages also covers its neighbours on the heap. */
	if (region->fate != FATE_WATCHED ||
	    (search->heap_block &&
	     shared.end - shared.start <= (interval->span.end - interval->span.start) / 2))
		return;
	if (!search->now.frames[0])
		trace_take(&search->now);
	region->freed = search->now;
	region->fate = FATE_UNMAPPED;
	search->found = true;
}

static void take_unreported(struct interval *interval, void *context)
{
	struct checked_region *region = container_of(interval, struct checked_region, by_address);
	struct release_search *search = context;

	if (search->found || region->fate != FATE_UNMAPPED)
		return;
	region->fate = FATE_UNWATCHED;
	search->copy = *region;
	search->found = true;
}

static bool visit_watched(struct release_search *search,
			  void (*visit)(struct interval *interval, void *context))
{
	search->found = false;
	if (!inner_lock(&lock, &inside))
		return false;
	intervals_visit(watched, search->span, visit, search);
	inner_unlock(&lock, &inside);
	return search->found;
}

static void report_within(struct span span)
{
	struct release_search search = {.span = span};

	while (visit_watched(&search, take_unreported))
		report_freed(&search.copy);
}

void regions_report_unmapped(void)
{
	report_within(EVERYTHING);
}

static void hear_release(struct span span, bool heap_block)
{
	struct release_search search;

	search.span = span;
	search.heap_block = heap_block;
	search.now.frames[0] = NULL;
	if (visit_watched(&search, note_release) && heap_block)
		report_within(span);
}

/* Linux charges whole pages to each region, even where regions share them. */
static void charge(struct checked_region *region, uint64_t start, uint64_t length)
{
	uint64_t page = (uint64_t)getpagesize();
	struct rlimit limit;
	uint64_t total;

	region->pinned_bytes = align_up(start % page + length, page);
	total = atomic_fetch_add(&pinned_bytes, region->pinned_bytes) + region->pinned_bytes;
	if (!getrlimit(RLIMIT_MEMLOCK, &limit) && total > limit.rlim_cur &&
	    total - region->pinned_bytes <= limit.rlim_cur)
		finding_report(
			(struct finding){CHECK_MEMLOCK, .at = &region->registered},
			"%" PRIu64 " KiB are registered now, and `ulimit -l` is %" PRIu64
			": a card refuses that without CAP_IPC_LOCK, so raise the limit or register less",
			total >> 10, (uint64_t)limit.rlim_cur >> 10);
}

struct checked_region *checked_region_add(uint32_t key, const struct region_layout *layout)
{
	struct checked_region *region = layout->null ? NULL : calloc(1, sizeof(*region));
	uintptr_t start = (uintptr_t)layout->address;
	bool pinned = !(layout->access & IBV_ACCESS_ON_DEMAND);

	if (!region)
		return NULL;
	trace_take(&region->registered);
	if (pinned)
		charge(region, layout->pages ? layout->offset : start, layout->length);
	if (layout->pages || !layout->length)
		return region;
	region->by_key.span = (struct span){key, (uintptr_t)key + 1};
	region->by_address.span = (struct span){start, start + layout->length};
	region->iova = layout->iova;
	region->fate = pinned ? FATE_WATCHED : FATE_UNWATCHED;
	inner_lock(&lock, &inside);
	intervals_add(&keys, &region->by_key);
	intervals_add(&watched, &region->by_address);
	regions_era++;
	inner_unlock(&lock, &inside);
	if (finding_is_wanted(CHECK_FREED))
		giving_back_hook = hear_release;
	return region;
}

void checked_region_remove(struct checked_region *region)
{
	if (!region)
		return;
	pinned_bytes -= region->pinned_bytes;
	if (!span_empty(region->by_key.span)) {
		inner_lock(&lock, &inside);
		intervals_remove(&keys, &region->by_key);
		intervals_remove(&watched, &region->by_address);
		regions_era++;
		inner_unlock(&lock, &inside);
	}
	if (region->fate == FATE_UNMAPPED)
		report_freed(region);
	free(region);
}

static void remember(struct interval *interval, void *context)
{
	const struct checked_region *region = container_of(interval, struct checked_region, by_key);
	struct region_memo *memo = context;

	memo->iova = region->iova;
	memo->address = region->by_address.span.start;
	memo->length = region->by_address.span.end - memo->address;
}

void region_memo_renew(struct region_memo *memo, uint32_t key)
{
	*memo = (struct region_memo){.era = regions_era, .key = key};
	if (!inner_lock(&lock, &inside))
		return;
	intervals_visit(keys, (struct span){key, (uintptr_t)key + 1}, remember, memo);
	inner_unlock(&lock, &inside);
}

static void lock_regions(void)
{
	inner_lock(&lock, &inside);
}

static void unlock_regions(void)
{
	inner_unlock(&lock, &inside);
}

/* Any holder of another lock may call free(), so this one is taken last. */
CONSTRUCTOR(RANK_DESCRIPTORS - 1) static void follow_forks(void)
{
	FOLLOW_FORKS(lock_regions, unlock_regions, unlock_regions);
}
