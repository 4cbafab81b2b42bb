/* SPDX-License-Identifier: BSD-3-Clause */
/* The set of posted buffers, against a plain array. */
#include "stack/check/buffers.h"

#include <criterion/criterion.h>
#include <malloc.h>

#include "stack/base/random.h"

#define HELD 64

static struct receive_buffer *held[HELD];

static bool overlaps(const struct receive_buffer *buffer, struct span span)
{
	return buffer && !span_empty(span_overlap(buffer->interval.span, span));
}

/* Few starts and lengths, so that the same span comes again, and others cut across it. */
Test(buffers, a_span_is_refused_just_if_a_held_one_overlaps) {
	uint64_t random = 1;
	unsigned int refused = 0;

	for (int step = 0; step < 50000; step++) {
		struct receive_buffer **slot = &held[random_below(&random, HELD)];
		uintptr_t start = 4096 + 50 * random_below(&random, 200);
		struct span span = {start, start + 40 * random_below(&random, 4)};
		struct receive_buffer *other = NULL;
		bool taken = false;

		if (*slot)
			buffer_release(*slot);
		*slot = NULL;
		for (size_t i = 0; i < HELD; i++)
			taken |= overlaps(held[i], span);
		cr_assert(span_empty(span) || overlaps(buffers_find(span), span) == taken);
		*slot = buffer_take(span, &other);
		cr_assert(taken ? !*slot && overlaps(other, span) && other->held : *slot && !other);
		refused += taken;
	}
	cr_assert(refused > 5000 && refused < 45000);
}

Test(buffers, a_stream_of_new_addresses_takes_bounded_memory) {
	size_t before = mallinfo2().uordblks;
	struct receive_buffer *other = NULL;
	struct receive_buffer *kept = buffer_take((struct span){8, 16}, &other);

	for (uintptr_t start = 16; start < 16 * 100000; start += 16)
		buffer_release(buffer_take((struct span){start, start + 16}, &other));
	cr_assert(!other && buffers_find((struct span){0, UINTPTR_MAX}) == kept);
	cr_assert(mallinfo2().uordblks - before < 20000 * (sizeof(*kept) + 16));
}
