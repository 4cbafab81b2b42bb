/* SPDX-License-Identifier: BSD-3-Clause */
/* The module's links, on DPDK's ring device: a port that receives what it sends. */
#include <criterion/criterion.h>
#include <sched.h>
#include <string.h>

#include "stack/base/clock.h"
#include "stack/base/random.h"
#include "test/drivers/ethdev/module.h"

static void open_loop(void)
{
	cpu_set_t before;
	cpu_set_t after;

	sched_getaffinity(0, sizeof(before), &before);
	module_open("net_ring0");
	sched_getaffinity(0, sizeof(after), &after);
	cr_assert(CPU_EQUAL(&before, &after), "the EAL pinned its caller");
}

TestSuite(queue, .init = open_loop, .timeout = TEST_SECONDS);

static uint32_t length_of(uint32_t number)
{
	return 60 + number * 131 % (FRAME_MAX - 59);
}

static bool send_numbered(uint32_t number)
{
	uint8_t *frame = tx->ops->reserve(tx, length_of(number), 0);

	if (frame)
		memcpy(frame + length_of(number) - sizeof(number), &number, sizeof(number));
	return frame;
}

/* Returns the number of the next frame to come. */
static uint32_t take_some(uint32_t next, uint64_t *seed)
{
	struct frame frames[LINK_BURST];
	unsigned int count = rx->ops->receive(rx, frames, 1 + random_below(seed, LINK_BURST));
	unsigned int taken = random_below(seed, count + 1);

	for (unsigned int i = 0; i < taken; i++, next++)
		if (frames[i].length != length_of(next) ||
		    memcmp(frames[i].data + frames[i].length - sizeof(next), &next, sizeof(next)) !=
			    0)
			cr_assert_fail("frame %u is wrong", next);
	if (count)
		rx->ops->release(rx, taken);
	return next;
}

Test(queue, a_full_port_pushes_back_and_loses_nothing) {
	struct ethdev_status status;
	uint32_t received = 0;
	uint32_t sent = 0;
	uint64_t seed = 1;

	for (int round = 0; round < 8; round++) {
		while (send_numbered(sent)) {
			if (random_below(&seed, 8))
				sent++;
			else
				tx->ops->cancel(tx);
		}
		cr_assert_neq(tx->ops->flush(tx, SECOND), NEVER);
		cr_assert_neq(tx->ops->flush(tx, 2 * SECOND), NEVER);
		while (received != sent) {
			received = take_some(received, &seed);
			tx->ops->flush(tx, 2 * SECOND);
		}
	}
	ops->check(&status);
	cr_assert_gt(sent, 8 * tx->window / 2);
	cr_assert_eq(status.discarded, 0);
}

Test(queue, a_port_with_no_link_discards_and_counts) {
	struct ethdev_status status;
	struct frame frame;

	ops->follow(false, NULL, 0);
	for (uint32_t i = 0; i < 10000; i++)
		cr_assert(send_numbered(i));
	cr_assert_eq(tx->ops->flush(tx, SECOND), NEVER);
	ops->check(&status);
	cr_assert_eq(status.discarded, 10000);
	cr_assert_eq(rx->ops->receive(rx, &frame, 1), 0);
}
