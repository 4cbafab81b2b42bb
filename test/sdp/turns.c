/* SPDX-License-Identifier: BSD-3-Clause */
/* Who is woken when, among threads that a seeded script runs. */
#include "stack/sdp/turns.h"

#include <criterion/criterion.h>

#include "stack/base/random.h"

#define THREADS 6

static struct thread {
	struct taker taker;
	bool waits;
	bool leads;
	bool woken;
	unsigned int ready_for; /* turns of the timer, from 1; or 0 */
} threads[THREADS];

static void wake(struct taker *taker)
{
	struct thread *thread = container_of(taker, struct thread, taker);

	cr_assert(thread->waits);
	thread->woken = true;
}

static struct turns turns = {.wake = wake, .line = LIST_INITIALIZER(turns.line)};
static uint64_t now_ns = SECOND;

static bool begin(struct thread *thread, bool streams)
{
	*thread = (struct thread){.taker = {.thread = thread, .streams = streams}, .waits = true};
	return thread->leads = turns_begin_wait(&turns, &thread->taker, now_ns);
}

static bool end(struct thread *thread)
{
	thread->waits = false;
	return turns_end_wait(&turns, &thread->taker, now_ns);
}

static void make_ready(struct thread *thread)
{
	thread->ready_for = MAX(thread->ready_for, 1);
	turns_note_ready(&turns, &thread->taker);
}

Test(turns, a_ready_thread_sleeps_until_the_one_that_runs_must_wait) {
	struct thread *first = &threads[0];
	struct thread *second = &threads[1];

	cr_assert(begin(first, true));
	cr_assert_not(begin(second, true));
	make_ready(first);
	make_ready(second);
	cr_assert(first->woken && !second->woken);
	cr_assert(end(first));
	cr_assert_not(begin(first, true));
	cr_assert(second->woken && end(second));
	cr_assert(begin(second, true));
	make_ready(first);
	cr_assert(first->woken && second->woken);
	cr_assert(end(first) && !end(second));
}

Test(turns, a_turn_that_nobody_uses_is_taken) {
	begin(&threads[0], true);
	end(&threads[0]);
	cr_assert_not(begin(&threads[1], true));
	end(&threads[1]);
	now_ns += 2 * TURN_NS;
	cr_assert(begin(&threads[1], true));
}

static void tick(void)
{
	now_ns += TURN_NS;
	turns_pass(&turns);
	for (struct thread *thread = threads; thread < threads + THREADS; thread++)
		if (thread->waits && thread->ready_for && !thread->woken)
			cr_assert_lt(++thread->ready_for, THREADS + 1);
}

Test(turns, nobody_is_left_waiting_and_at_most_one_streamer_leads) {
	uint64_t dice = 1;

	for (int step = 0; step < 200000; step++) {
		struct thread *thread = &threads[random_below(&dice, THREADS)];
		unsigned int move = random_below(&dice, 16);
		unsigned int leaders = 0;

		if (!move)
			tick();
		else if (!thread->waits)
			begin(thread, move > 2);
		else if (thread->woken || move == 1)
			end(thread);
		else
			make_ready(thread);
		for (thread = threads; thread < threads + THREADS; thread++) {
			if (!thread->waits || thread->woken)
				continue;
			cr_assert(thread->taker.streams || (thread->leads && !thread->ready_for));
			leaders += thread->taker.streams && thread->leads;
		}
		cr_assert_leq(leaders, 1);
		cr_assert(!leaders || list_empty(&turns.line));
	}
}
