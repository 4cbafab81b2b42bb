/* SPDX-License-Identifier: BSD-3-Clause */
/* The interval tree, and the marks of lost pages, each against a plain array. */
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "stack/base/random.h"
#include "stack/mem/access.h"
#include "stack/mem/backing.h"
#include "stack/mem/intervals.h"

#define INTERVALS 300
#define GRANULES 200
#define GRANULE REGION_PAGE_MIN

static struct interval intervals[INTERVALS];

static struct span random_span(uint64_t *random, uint64_t bound)
{
	uintptr_t start = random_below(random, bound);

	return (struct span){
		start, start + 1 + random_below(random, 1 + random_below(random, bound - start))};
}

static void count_visit(struct interval *interval, void *visits)
{
	((int *)visits)[interval - intervals]++;
}

Test(intervals, a_visit_shows_each_overlap_once) {
	bool present[INTERVALS] = {0};
	struct interval *root = NULL;
	uint64_t random = 1;

	for (int step = 0; step < 2000; step++) {
		size_t chosen = random_below(&random, INTERVALS);
		struct span asked = random_span(&random, 500);
		int visits[INTERVALS] = {0};
		int wrong = 0;

		if (present[chosen]) {
			intervals_remove(&root, &intervals[chosen]);
		} else {
			intervals[chosen].span = random_span(&random, 500);
			intervals_add(&root, &intervals[chosen]);
		}
		present[chosen] = !present[chosen];
		intervals_visit(root, asked, count_visit, visits);
		for (size_t i = 0; i < INTERVALS; i++)
			wrong += visits[i] != (present[i] &&
					       !span_empty(span_overlap(asked, intervals[i].span)));
		if (wrong)
			cr_assert_fail("step %d", step);
	}
}

static struct key_table keys;
static struct pd pd = {.keys = &keys};
static _Alignas(GRANULE) uint8_t memory[GRANULES * GRANULE];

static struct region *region_over(struct span bytes)
{
	struct region_layout layout = {.address = memory + bytes.start,
				       .iova = bytes.start,
				       .length = bytes.end - bytes.start};
	struct region *region;

	cr_assert_eq(region_create(&pd, &layout, &region), 0);
	return region;
}

static struct span granules(struct span numbers)
{
	return (struct span){(uintptr_t)memory + numbers.start * GRANULE,
			     (uintptr_t)memory + numbers.end * GRANULE};
}

static void check_against(const struct region *region, const bool *gone, uint64_t *random)
{
	for (int trial = 0; trial < 50; trial++) {
		struct span part = random_span(random, region->length);
		uint64_t start = region->iova + part.start;
		uint64_t length = 1 + (part.end - part.start - 1) % (80 * GRANULE);
		bool usable = !memchr(gone + start / GRANULE, true,
				      (start + length - 1) / GRANULE - start / GRANULE + 1);

		if (key_resolve((struct accessor){&pd, 1}, region->key, start, length, 0,
				&(struct cursor){0}) != usable)
			cr_assert_fail("%zu bytes at %zu", (size_t)length, (size_t)start);
	}
}

Test(intervals, a_range_is_usable_unless_it_has_a_closed_or_lost_page) {
	for (uint64_t seed = 1; seed <= 30; seed++) {
		uint64_t random = seed;
		struct region *region = region_over(random_span(&random, sizeof(memory)));
		struct span closed = random_span(&random, GRANULES);
		struct span lost = random_span(&random, GRANULES);
		bool gone[GRANULES] = {0};
		struct page_loss loss;

		page_loss_begin(&loss, granules(closed));
		memset(gone + closed.start, true, closed.end - closed.start);
		check_against(region, gone, &random);
		struct region *later = region_over((struct span){0, sizeof(memory)});

		page_loss_end(&loss, granules(lost));
		memset(gone, false, sizeof(gone));
		memset(gone + lost.start, true, lost.end - lost.start);
		check_against(region, gone, &random);
		cr_assert(region_is_whole(later));
		cr_assert_eq(region_revoke(region) || region_revoke(later), 0);
		region_free(region);
		region_free(later);
	}
	cr_assert_not(backing_overlaps((struct span){0, UINTPTR_MAX}));
}
