/* SPDX-License-Identifier: BSD-3-Clause */
/* When a thread spins, with the time as an argument. */
#include "stack/engine/policy.h"

#include <criterion/criterion.h>

static struct pace pace;
static uint64_t now_ns = SECOND;

static void get_events(unsigned int times, uint64_t gap_ns, uint32_t events)
{
	while (times--)
		pace_note_events(&pace, now_ns += gap_ns, events);
}

Test(policy, a_thousand_requests_a_second_are_not_worth_a_spin) {
	for (int request = 0; request < 100; request++) {
		get_events(1, MILLISECOND, 1);
		get_events(3, 20 * MICROSECOND, 1);
		cr_assert_eq(pace_spin_until(&pace, now_ns), 0);
	}
}

Test(policy, a_thread_is_busy_while_its_events_come_close) {
	get_events(50, BUSY_GAP_NS / 2, 1);
	cr_assert_eq(pace_spin_until(&pace, now_ns), now_ns + SPIN_NS);
	get_events(1, SECOND, 1);
	cr_assert(pace_is_busy(&pace));
	get_events(3, 2 * BUSY_GAP_NS, 1);
	cr_assert_not(pace_is_busy(&pace));
	get_events(50, MILLISECOND, 50);
	cr_assert(pace_is_busy(&pace));
}

Test(policy, bulk_keeps_a_thread_busy_between_rare_events) {
	for (int window = 0; window < 50; window++) {
		get_events(1, MILLISECOND, 1);
		pace_note_work(&pace, 256 << 10);
	}
	cr_assert(pace_is_busy(&pace));
	for (int file = 0; file < 3; file++) {
		pace_note_work(&pace, 1 << 30);
		get_events(1, SECOND, 1);
	}
	cr_assert_not(pace_is_busy(&pace));
}

Test(policy, each_loss_doubles_the_chances_that_are_passed_up) {
	struct bet bet = {0};

	for (unsigned int losses = 0; losses < 14; losses++) {
		unsigned int passed = 0;

		bet_settle(&bet, false);
		while (!bet_is_on(&bet))
			passed++;
		cr_assert_eq(passed + 1, MIN(1U << losses, 1024));
	}
	bet_settle(&bet, true);
	bet_settle(&bet, false);
	cr_assert(bet_is_on(&bet));
}

Test(policy, a_core_that_the_peer_shares_is_offered_at_once) {
	cr_assert(pace_note_yield(&pace, now_ns, 10 * MICROSECOND));
	cr_assert_eq(pace_yield_at(&pace, now_ns), now_ns);
	cr_assert(pace_note_yield(&pace, now_ns, MICROSECOND));
	cr_assert_gt(pace_yield_at(&pace, now_ns), now_ns);
}

Test(policy, there_is_no_spin_while_another_thread_takes_time_slices) {
	get_events(50, 10 * MICROSECOND, 1);
	cr_assert_not(pace_note_yield(&pace, now_ns += 3 * MILLISECOND, 3 * MILLISECOND));
	for (int slice = 0; slice < 20; slice++) {
		get_events(1, 3 * MILLISECOND, 1);
		get_events(100, 30 * MICROSECOND, 1);
		cr_assert_eq(pace_spin_until(&pace, now_ns), 0);
	}
	get_events(1000, 30 * MICROSECOND, 1);
	cr_assert_neq(pace_spin_until(&pace, now_ns), 0);
}
