/* SPDX-License-Identifier: BSD-3-Clause */
/* Waiting for a completion channel by every route, with a peer in another process. */
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/random.h"
#include "test/abi/verbs/sleeper.h"

#define EXCHANGES 1500

TestSuite(sleeping, .timeout = TEST_SECONDS);

/* Long runs make a thread busy, and pauses end its leases at all sorts of moments. */
static void *exchange_at_random(void *argument)
{
	struct side *side = argument;

	for (unsigned int number = 0; number < EXCHANGES; number++) {
		if (!random_below(&side->random, 20))
			side->route = (enum route)random_below(&side->random, ROUTES);
		if (!random_below(&side->random, 100))
			usleep(1U << random_below(&side->random, 14));
		exchange(side, number);
	}
	return NULL;
}

static void exchange_in_threads(unsigned int count, uint64_t seed)
{
	pthread_t threads[THREADS_MAX];

	start_both(count, seed);
	for (unsigned int i = 0; i < count; i++)
		succeeds(pthread_create(&threads[i], NULL, exchange_at_random, &sides[i]));
	for (unsigned int i = 0; i < count; i++)
		succeeds(pthread_join(threads[i], NULL));
	end_both();
}

Test(sleeping, no_wake_up_is_lost_or_false_by_any_route) {
	exchange_in_threads(1, 1);
}

Test(sleeping, nor_with_several_threads) {
	exchange_in_threads(THREADS_MAX, 2);
}

static void *block(void *unused)
{
	get_event(sides, true);
	return unused;
}

static void leave_by_cancellation(void)
{
	pthread_t thread;
	void *result;

	succeeds(pthread_create(&thread, NULL, block, NULL));
	usleep(10000);
	succeeds(pthread_cancel(thread));
	succeeds(pthread_join(thread, &result));
	cr_assert_eq(result, PTHREAD_CANCELED);
	await_flag();
}

Test(sleeping, a_write_lands_while_a_busy_program_computes) {
	write_after(await_flag);
}

Test(sleeping, a_write_lands_after_a_waiting_thread_is_cancelled) {
	write_after(leave_by_cancellation);
}

static void time_out_on_each_route(void)
{
	for (enum route route = ROUTE_POLL; route < ROUTE_UNSEEN; route++) {
		uint64_t start_ns = clock_now_ns();

		gives(wait_by(sides, route, 7), 0);
		cr_assert_geq(clock_now_ns() - start_ns, 7 * MILLISECOND);
	}
	gives(get_event(sides, false), EAGAIN);
}

Test(sleeping, traffic_neither_ends_a_wait_nor_keeps_it_from_timing_out) {
	beside_a_stream_of_writes(time_out_on_each_route);
}

static _Atomic pid_t waiter_id;

/* Returns once the thread, which sets `waiter_id`, is asleep in the kernel's ppoll(). */
static pthread_t start_waiter(void *(*wait)(void *argument), void *argument)
{
	pthread_t thread;
	long call = -1;

	succeeds(pthread_create(&thread, NULL, wait, argument));
	while (call != SYS_ppoll) {
		char text[64];
		FILE *file;

		usleep(1000);
		snprintf(text, sizeof(text), "/proc/self/task/%d/syscall", waiter_id);
		file = fopen(text, "r");
		if (file && fgets(text, sizeof(text), file))
			call = strtol(text, NULL, 10);
		if (file)
			fclose(file);
	}
	return thread;
}

static void *block_on_channel(void *channel)
{
	struct ibv_cq *cq;
	void *cq_context;

	waiter_id = gettid();
	ibv_get_cq_event(channel, &cq, &cq_context);
	return NULL;
}

/* WRITEs wake the thread after its descriptor's number has gone to another file. */
Test(sleeping, a_thread_waits_on_when_its_channel_is_destroyed) {
	start_both(1, 0);
	if (child) {
		struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
		pthread_t thread = start_waiter(block_on_channel, channel);
		int fd = channel->fd;
		void *result;

		succeeds(ibv_destroy_comp_channel(channel));
		gives(dup2(eventfd(1, 0), fd), fd);
		await_flag();
		usleep(20000);
		cr_assert(readable(fd, 0));
		succeeds(pthread_cancel(thread));
		succeeds(pthread_join(thread, &result));
		cr_assert_eq(result, PTHREAD_CANCELED);
	} else {
		meet();
		gives(write_flag(sides, 1), IBV_WC_SUCCESS);
	}
	end_both();
}

static uint64_t cpu_time_ns(pthread_t thread)
{
	struct timespec used;
	clockid_t clock;

	succeeds(pthread_getcpuclockid(thread, &clock));
	succeeds(clock_gettime(clock, &used));
	return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec;
}

/* Only while it sleeps can the kernel choose it for a signal that is sent to the process. */
static void see_a_waiter_fall_asleep(void)
{
	pthread_t thread = start_waiter(block_on_channel, sides->end.cq->channel);
	uint64_t before_ns;

	do {
		before_ns = cpu_time_ns(thread);
		usleep(100000);
	} while (cpu_time_ns(thread) != before_ns);
	succeeds(pthread_cancel(thread));
	succeeds(pthread_join(thread, NULL));
}

Test(sleeping, traffic_that_brings_no_event_does_not_keep_a_thread_awake) {
	beside_a_stream_of_writes(see_a_waiter_fall_asleep);
}

static void *wait_on_the_set(void *timeout_ms)
{
	waiter_id = gettid();
	return (void *)(intptr_t)(wait_by(sides, ROUTE_LEVEL, *(int *)timeout_ms) < 0 ? -errno : 0);
}

/* The call ends as it would if it had begun a moment earlier, or a moment later. */
static void close_the_set_under_a_thread(void)
{
	pthread_t thread = start_waiter(wait_on_the_set, &(int){500});
	void *result;

	succeeds(close(sides->level_set));
	await_flag();
	succeeds(pthread_join(thread, &result));
	cr_assert(!result || (intptr_t)result == -EBADF);
}

Test(sleeping, a_write_lands_after_a_set_is_closed_under_a_wait) {
	write_after(close_the_set_under_a_thread);
}

static void *await_message(void *side)
{
	waiter_id = gettid();
	expect_message(side);
	return NULL;
}

Test(sleeping, a_fork_takes_nothing_from_a_thread_that_waits) {
	start_both(1, 0);
	if (child) {
		pthread_t thread = start_waiter(await_message, sides);
		pid_t forked = fork();
		int status;

		if (!forked)
			_exit(wait_by(sides, ROUTE_POLL, 50) || get_event(sides, false) != EAGAIN);
		meet();
		succeeds(pthread_join(thread, NULL));
		gives(waitpid(forked, &status, 0), forked);
		gives(status, 0);
	} else {
		meet();
		succeeds(post_send(&sides->end, 0, 8));
	}
	end_both();
}
