/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/backing.h"

#include <errno.h>
#include <stdlib.h>

#include "stack/base/fork.h"
#include "stack/mem/inner_lock.h"
#include "stack/mem/intervals.h"

/* Every page size, a region's or the host's, is a multiple of this. */
#define GRANULE REGION_PAGE_MIN
#define WORD_BITS 64

/* A part of a region that is contiguous in virtual memory. */
struct extent {
	struct interval interval;
	struct region *region;
	uint64_t position; /* of its first byte, as a cursor counts */
};

/* A bit for each of 64 granules. */
struct granule_marks {
	_Atomic uint64_t closed; /* a call that should take it is under way */
	_Atomic uint64_t lost;
};

struct backing {
	uint64_t serial;
	struct granule_marks *marks;
	size_t extent_count;
	struct extent extents[];
};

enum marking {
	MARK_LOOK,
	MARK_CLOSE,
	MARK_LOSE,
	MARK_REOPEN,
};

struct marking_pass {
	enum marking marking;
	struct span span;
	uint64_t newest;
	bool found; /* a granule that an access could have been using */
};

void (*_Atomic giving_back_hook)(struct span span, bool heap_block);
_Atomic uint64_t backings_ever;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool inside;
static struct interval *all_extents;

static uint64_t granule_of(const struct region *region, uint64_t position)
{
	return position / GRANULE - region->start.position / GRANULE;
}

/* The bits of a word that stand for the granules from `first` to `last`. */
static uint64_t bits_of(uint64_t word, uint64_t first, uint64_t last)
{
	return (word == first / WORD_BITS ? UINT64_MAX << first % WORD_BITS : UINT64_MAX) &
	       (word == last / WORD_BITS ? UINT64_MAX >> (~last % WORD_BITS) : UINT64_MAX);
}

/* Returns how many extents the region has, and fills them in unless `extents` is NULL. */
static size_t list_extents(struct region *region, struct extent *extents)
{
	const struct cursor *start = &region->start;
	uint64_t end = start->position + region->length;
	uint64_t within = (UINT64_C(1) << start->page_shift) - 1;
	uintptr_t previous_end = 0;
	size_t count = 0;

	for (uint64_t at = start->position, next; at < end; at = next) {
		uintptr_t address =
			start->pages
				? (uintptr_t)start->pages[at >> start->page_shift] + (at & within)
				: at;
		bool continues = count && address == previous_end;

		next = start->pages ? MIN(end, (at | within) + 1) : end;
		previous_end = address + (next - at);
		count += !continues;
		if (extents && !continues)
			extents[count - 1] = (struct extent){
				.interval.span.start = address, .region = region, .position = at};
		if (extents)
			extents[count - 1].interval.span.end = previous_end;
	}
	return count;
}

int backing_create(struct region *region)
{
	size_t count = list_extents(region, NULL);
	size_t words =
		granule_of(region, region->start.position + region->length - 1) / WORD_BITS + 1;
	struct backing *backing = calloc(1, sizeof(*backing) + count * sizeof(struct extent) +
						    words * sizeof(struct granule_marks));

	if (!backing)
		return -ENOMEM;
	backing->extent_count = list_extents(region, backing->extents);
	backing->marks = (struct granule_marks *)(backing->extents + count);
	region->backing = backing;
	return 0;
}

void backing_watch(struct region *region)
{
	struct backing *backing = region->backing;

	inner_lock(&lock, &inside);
	backing->serial = ++backings_ever;
	for (size_t i = 0; i < backing->extent_count; i++)
		intervals_add(&all_extents, &backing->extents[i].interval);
	inner_unlock(&lock, &inside);
}

void backing_unwatch(struct region *region)
{
	struct backing *backing = region->backing;

	inner_lock(&lock, &inside);
	for (size_t i = 0; i < backing->extent_count; i++)
		intervals_remove(&all_extents, &backing->extents[i].interval);
	inner_unlock(&lock, &inside);
}

bool backing_holds(const struct region *region, uint64_t position, uint64_t length)
{
	uint64_t first = granule_of(region, position);
	uint64_t last = granule_of(region, position + length - 1);

	if (!length || load_relaxed(&region->intact_length) == region->length)
		return true;
	for (uint64_t word = first / WORD_BITS; word <= last / WORD_BITS; word++) {
		const struct granule_marks *marks = &region->backing->marks[word];
		/* A granule is marked lost before it is reopened, so these are read in this order.
		 */
		uint64_t closed = marks->closed;

		if ((closed | marks->lost) & bits_of(word, first, last))
			return false;
	}
	return true;
}

/* Returns those of `bits` that an access could have been using. */
static uint64_t mark_word(struct granule_marks *marks, enum marking marking, uint64_t bits)
{
	switch (marking) {
	case MARK_CLOSE:
		marks->closed |= bits;
		break;
	case MARK_LOSE:
		return bits & ~atomic_fetch_or(&marks->lost, bits) & ~marks->closed;
	case MARK_REOPEN:
		marks->closed &= ~bits;
		return 0;
	case MARK_LOOK:
		break;
	}
	return bits & ~marks->lost;
}

static void mark_extent(struct interval *interval, void *context)
{
	const struct extent *extent = container_of(interval, struct extent, interval);
	struct marking_pass *pass = context;
	struct region *region = extent->region;
	struct span part = span_overlap(interval->span, pass->span);
	uint64_t position = extent->position + (part.start - interval->span.start);
	uint64_t first = granule_of(region, position);
	uint64_t last = granule_of(region, position + (part.end - part.start) - 1);

	if (region->backing->serial > pass->newest)
		return;
	if (pass->marking != MARK_LOOK)
		region->intact_length = 0;
	for (uint64_t word = first / WORD_BITS; word <= last / WORD_BITS; word++)
		if (mark_word(&region->backing->marks[word], pass->marking,
			      bits_of(word, first, last)))
			pass->found = true;
}

static bool mark(enum marking marking, struct span span, uint64_t newest)
{
	struct marking_pass pass = {marking, span, newest, false};

	if (span_empty(span) || !inner_lock(&lock, &inside))
		return false;
	intervals_visit(all_extents, span, mark_extent, &pass);
	inner_unlock(&lock, &inside);
	return pass.found;
}

bool backing_overlaps(struct span span)
{
	return mark(MARK_LOOK, span, UINT64_MAX);
}

bool page_loss_begin(struct page_loss *loss, struct span expected)
{
	*loss = page_loss_unforeseen();
	if (!mark(MARK_CLOSE, expected, loss->newest))
		return false;
	loss->closed = expected;
	return true;
}

bool page_loss_end(const struct page_loss *loss, struct span lost)
{
	bool unforeseen = mark(MARK_LOSE, lost, loss->newest);

	mark(MARK_REOPEN, loss->closed, loss->newest);
	return unforeseen;
}

static void reset_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
}

CONSTRUCTOR(RANK_MEMORY) static void follow_forks(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}
