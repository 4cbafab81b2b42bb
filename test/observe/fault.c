/* SPDX-License-Identifier: BSD-3-Clause */
/* Each fault does what its counter says, and nothing else. */
#include "stack/observe/fault.h"

#include <criterion/criterion.h>
#include <string.h>

#include "stack/base/clock.h"
#include "test/observe/sink.h"

#define FRAMES 2000

static struct sink sink;
static struct counters counters;
static struct link_tx *faulty;

static void finish(void)
{
	faulty->ops->close(faulty);
	cr_assert(sink.closed);
}

TestSuite(fault, .fini = finish);

static void start(struct fault_settings settings)
{
	if (faulty)
		finish();
	sink_init(&sink);
	faulty = fault_wrap(&sink.link, &settings, &counters);
	cr_assert(faulty && !faulty->takes_bare && faulty->window == sink.link.window);
}

static void send_all(uint32_t length)
{
	for (uint32_t number = 0; number < FRAMES; number++) {
		cr_assert(send_numbered(faulty, number, length));
		faulty->ops->flush(faulty, number);
	}
	cr_assert_eq(faulty->ops->flush(faulty, SECOND), NEVER);
}

/* A tenth of the frames, give or take four standard deviations. */
static uint64_t about_a_tenth(enum counter counter)
{
	uint64_t value = counters.value[counter];

	cr_assert(value > 145 && value < 255, "%lu", value);
	return value;
}

Test(fault, loss_keeps_the_order) {
	start((struct fault_settings){.loss = 0.1});
	send_all(SINK_FRAME);
	cr_assert_eq(sink.count, FRAMES - about_a_tenth(COUNTER_FAULT_LOST));
	for (uint32_t i = 1; i < sink.count; i++)
		cr_assert_gt(sink_number(&sink, i), sink_number(&sink, i - 1));
}

Test(fault, a_duplicate_follows_its_frame) {
	start((struct fault_settings){.duplicate = 0.1});
	send_all(SINK_FRAME);
	cr_assert_eq(sink.count, FRAMES + about_a_tenth(COUNTER_FAULT_DUPLICATED));
	for (uint32_t i = 1; i < sink.count; i++)
		cr_assert_leq(sink_number(&sink, i) - sink_number(&sink, i - 1), 1);
}

Test(fault, reordering_loses_nothing) {
	bool seen[FRAMES] = {false};
	uint64_t late = 0;

	start((struct fault_settings){.reorder = 0.12});
	send_all(SINK_FRAME);
	cr_assert_eq(sink.count, FRAMES);
	for (uint32_t i = 0; i < sink.count; i++) {
		cr_assert_not(seen[sink_number(&sink, i)]);
		seen[sink_number(&sink, i)] = true;
		late += i > 0 && sink_number(&sink, i) < sink_number(&sink, i - 1);
	}
	/* Nothing can overtake the last frame. */
	cr_assert_leq(about_a_tenth(COUNTER_FAULT_REORDERED) - late, 1);
}

Test(fault, a_held_frame_leaves_when_none_follows) {
	start((struct fault_settings){.reorder = 1});
	send_numbered(faulty, 7, SINK_FRAME);
	cr_assert_eq(faulty->ops->flush(faulty, 0), 100 * MICROSECOND);
	cr_assert_eq(sink.count, 0);
	cr_assert_eq(faulty->ops->flush(faulty, 100 * MICROSECOND), NEVER);
	cr_assert_eq(sink.count, 1);
}

Test(fault, corruption_flips_one_bit_and_spares_arp) {
	uint64_t flipped = 0;

	start((struct fault_settings){.corrupt = 1});
	send_all(42);
	cr_assert_eq(counters.value[COUNTER_FAULT_CORRUPTED], 0);

	start((struct fault_settings){.corrupt = 0.1});
	send_all(SINK_FRAME);
	for (uint32_t i = 0; i < FRAMES; i++) {
		cr_assert_eq(sink_number(&sink, i), i);
		for (size_t byte = sizeof(uint32_t); byte < SINK_FRAME; byte++)
			flipped += __builtin_popcount(sink.frames[i][byte]);
	}
	cr_assert_eq(flipped, about_a_tenth(COUNTER_FAULT_CORRUPTED));
}

Test(fault, delay_names_its_deadline) {
	start((struct fault_settings){.delay_ns = 50});
	send_numbered(faulty, 1, SINK_FRAME);
	cr_assert_eq(faulty->ops->flush(faulty, 100), 150);
	send_numbered(faulty, 2, SINK_FRAME);
	cr_assert_eq(faulty->ops->flush(faulty, 149), 150);
	cr_assert_eq(sink.count, 0);
	cr_assert_eq(faulty->ops->flush(faulty, 150), 199);
	cr_assert_eq(sink.count, 1);
}

Test(fault, a_full_link_pushes_back_and_loses_nothing) {
	uint32_t taken = 0;

	start((struct fault_settings){.duplicate = 1});
	sink.room = 3;
	while (send_numbered(faulty, taken, SINK_FRAME))
		taken++;
	faulty->ops->cancel(faulty);
	taken--;
	cr_assert_eq(faulty->ops->flush(faulty, 1), 0);
	sink.room = SINK_CAPACITY;
	cr_assert_eq(faulty->ops->flush(faulty, 2), NEVER);
	cr_assert_eq(sink.count, 2 * taken);
	for (uint32_t i = 0; i < sink.count; i++)
		cr_assert_eq(sink_number(&sink, i), i / 2);
}

Test(fault, a_seed_decides_the_run) {
	static uint8_t first[SINK_CAPACITY][SINK_FRAME];
	struct fault_settings settings = {
		.loss = 0.1, .reorder = 0.1, .duplicate = 0.1, .corrupt = 0.1, .seed = 7};

	start(settings);
	send_all(SINK_FRAME);
	memcpy(first, sink.frames, sizeof(first));
	start(settings);
	send_all(SINK_FRAME);
	cr_assert_arr_eq(first, sink.frames, sizeof(first));
	settings.seed++;
	start(settings);
	send_all(SINK_FRAME);
	cr_assert_arr_neq(first, sink.frames, sizeof(first));
}
