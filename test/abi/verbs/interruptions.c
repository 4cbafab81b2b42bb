/* SPDX-License-Identifier: BSD-3-Clause */
/* Signals that come during a poll, or a wait for a channel. ThreadSanitizer would delay them. */
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "test/abi/verbs/sleeper.h"

TestSuite(interruptions, .timeout = TEST_SECONDS);

static void set_handler(int number, void (*handler)(int), int flags)
{
	succeeds(sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags},
			   NULL));
}

/* It repeats, since a loaded machine may deliver the first before the wait has begun. */
static void ring_every(suseconds_t interval_us)
{
	succeeds(setitimer(ITIMER_REAL, &(struct itimerval){{0, interval_us}, {0, interval_us}},
			   NULL));
}

static sigjmp_buf outside;

static void jump_out(int number)
{
	ring_every(0);
	siglongjmp(outside, number);
}

static void compute_in_handler(int number)
{
	ring_every(0);
	await_flag();
	siglongjmp(outside, number);
}

static void leave_through(void (*handler)(int))
{
	set_handler(SIGALRM, handler, 0);
	if (sigsetjmp(outside, true))
		return;
	ring_every(10000);
	gives(wait_by(sides, ROUTE_POLL, PATIENCE_MS), -2);
}

static void leave_by_jump(void)
{
	leave_through(jump_out);
	await_flag();
}

static void stay_in_handler(void)
{
	leave_through(compute_in_handler);
}

Test(interruptions, a_write_lands_after_a_jump_out_of_a_wait) {
	write_after(leave_by_jump);
}

Test(interruptions, a_write_lands_while_a_handler_holds_up_a_wait) {
	write_after(stay_in_handler);
}

static atomic_int signals_seen;

/* About every other signal finds the thread with the engine. */
#define SIGNALLED_POLLS 30

static bool thread_signals;

static void *signal_soon(void *target)
{
	usleep(500);
	succeeds(pthread_kill((pthread_t)target, SIGALRM));
	return NULL;
}

static void poll_until_signalled(void (*handler)(int))
{
	struct ibv_wc completion;
	pthread_t sender;

	signals_seen = 0;
	memset(sides->end.buffer, 0, BUFFER_BYTES);
	set_handler(SIGALRM, handler, thread_signals ? 0 : (int)SA_RESETHAND);
	if (thread_signals)
		succeeds(pthread_create(&sender, NULL, signal_soon, (void *)pthread_self())
				 ?: pthread_detach(sender));
	else
		succeeds(
			setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL));
	while (!signals_seen)
		ibv_poll_cq(sides->end.cq, 1, &completion);
}

static void write_after_each(void (*leave)(void))
{
	start_both(1, 0);
	for (int round = 0; round < SIGNALLED_POLLS; round++) {
		if (child) {
			leave();
		} else {
			meet();
			gives(write_flag(sides, 1), IBV_WC_SUCCESS);
		}
	}
	end_both();
}

static void await_flag_in_handler(int number)
{
	await_flag();
	signals_seen = number;
}

static void hold_up_a_poll(void)
{
	poll_until_signalled(await_flag_in_handler);
}

static void jump_out_of_a_poll(void)
{
	if (!sigsetjmp(outside, true))
		poll_until_signalled(jump_out);
	await_flag();
}

Test(interruptions, a_write_lands_while_a_handler_holds_up_a_poll) {
	write_after_each(hold_up_a_poll);
}

Test(interruptions, also_if_another_thread_sent_the_signal) {
	thread_signals = true;
	write_after_each(hold_up_a_poll);
}

Test(interruptions, a_write_lands_after_a_jump_out_of_a_poll) {
	write_after_each(jump_out_of_a_poll);
}

#define COLLECTIONS 50

static atomic_uint threads_stopped;
static atomic_uint collections;

static void stop_for_collector(int number UNUSED)
{
	unsigned int before = collections;

	for (threads_stopped++; collections == before;)
		sched_yield();
	threads_stopped--;
}

/* With the engine held, a reset waits for the lock of the queue that the other thread posts to. */
static void *reset_or_post(void *resets)
{
	while (collections < COLLECTIONS) {
		if (resets)
			ibv_modify_qp(resets, &(struct ibv_qp_attr){0}, IBV_QP_STATE);
		else
			ibv_post_recv(sides->end.qp, &(struct ibv_recv_wr){0},
				      &(struct ibv_recv_wr *){0});
	}
	return NULL;
}

Test(interruptions, a_collector_can_stop_a_thread_that_waits_with_the_engine) {
	pthread_t threads[2];

	start_both(1, 0);
	set_handler(SIGUSR1, stop_for_collector, 0);
	for (size_t i = 0; child && i < ARRAY_SIZE(threads); i++)
		succeeds(
			pthread_create(&threads[i], NULL, reset_or_post, i ? sides->end.qp : NULL));
	while (child && collections < COLLECTIONS) {
		for (unsigned int i = 0; i < ARRAY_SIZE(threads); i++) {
			usleep(100);
			for (pthread_kill(threads[i], SIGUSR1); threads_stopped <= i;)
				usleep(20);
		}
		for (collections++; threads_stopped;)
			usleep(20);
	}
	for (size_t i = 0; child && i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	end_both();
}

static void count_signal(int number)
{
	signals_seen += number != 0;
}

static int flags_of(int number)
{
	struct sigaction action;

	succeeds(sigaction(number, NULL, &action));
	return action.sa_flags & (SA_SIGINFO | SA_RESTART);
}

Test(interruptions, a_program_sees_only_its_own_flags) {
	set_handler(SIGUSR1, count_signal, SA_SIGINFO);
	gives(flags_of(SIGUSR1), SA_SIGINFO);
	set_handler(SIGUSR1, count_signal, (int)(SA_RESETHAND | SA_RESTART));
	gives(flags_of(SIGUSR1), SA_RESTART);
	succeeds(raise(SIGUSR1));
	gives(flags_of(SIGUSR1), SA_RESTART);
	set_handler(SIGUSR1, SIG_DFL, SA_SIGINFO);
	gives(flags_of(SIGUSR1), SA_SIGINFO);
}

static void interrupt_each_route(void)
{
	sigset_t mask;

	set_handler(SIGALRM, count_signal, 0);
	set_handler(SIGUSR1, count_signal, SA_RESTART);
	ring_every(5000);
	gives(get_event(sides, true), EINTR);
	for (enum route route = ROUTE_POLL; route < ROUTES; route++) {
		gives(wait_by(sides, route, PATIENCE_MS), -1);
		gives(errno, EINTR);
	}
	ring_every(0);
	succeeds(sigprocmask(SIG_BLOCK, NULL, &mask));
	cr_assert(!sigismember(&mask, SIGALRM) && !sigismember(&mask, SIGTERM));
}

Test(interruptions, a_signal_ends_every_wait) {
	beside_a_stream_of_writes(interrupt_each_route);
}

static void wait_under_a_mask(void)
{
	sigset_t blocked;
	sigset_t open;

	set_handler(SIGUSR1, count_signal, 0);
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR1);
	succeeds(sigprocmask(SIG_BLOCK, &blocked, &open));
	succeeds(raise(SIGUSR1));
	gives(wait_by(sides, ROUTE_POLL, 5), 0);
	gives(signals_seen, 0);
	gives(ppoll(&(struct pollfd){sides->fd, POLLIN, 0}, 1, NULL, &open), -1);
	gives(signals_seen, 1);
	succeeds(sigprocmask(SIG_BLOCK, NULL, &open));
	cr_assert(sigismember(&open, SIGUSR1));
}

Test(interruptions, a_blocked_signal_comes_only_under_a_mask_that_admits_it) {
	beside_a_stream_of_writes(wait_under_a_mask);
}

static void ask_at_the_third(int number)
{
	count_signal(number);
	if (signals_seen == 3)
		signals_seen += (int)write(control, "", 1);
}

Test(interruptions, a_blocking_read_is_restarted_if_the_handler_asks_for_that) {
	start_both(1, 0);
	if (child) {
		set_handler(SIGALRM, ask_at_the_third, SA_RESTART);
		set_handler(SIGUSR1, count_signal, 0);
		ring_every(5000);
		succeeds(get_event(sides, true));
		ring_every(0);
	} else {
		gives(read(control, &(char){0}, 1), 1);
		succeeds(post_send(&sides->end, 0, 8));
	}
	end_both();
}

static void *jump_out_and_exit(void *argument)
{
	sigset_t alarm;

	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	succeeds(pthread_sigmask(SIG_UNBLOCK, &alarm, NULL));
	leave_through(jump_out);
	/* This overwrites the frames of the wait. */
	explicit_bzero((char[16384]){0}, 16384);
	pthread_exit(argument);
}

static void exit_a_thread_after_a_jump(void)
{
	pthread_t thread;
	sigset_t alarm;
	void *result;

	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	succeeds(pthread_sigmask(SIG_BLOCK, &alarm, NULL));
	succeeds(pthread_create(&thread, NULL, jump_out_and_exit, sides));
	succeeds(pthread_join(thread, &result));
	cr_assert_eq(result, sides);
	await_flag();
}

Test(interruptions, a_thread_can_exit_after_a_jump_out_of_a_wait) {
	write_after(exit_a_thread_after_a_jump);
}

static _Atomic int outcome = -1;

static void *block_beside_main(void *unused)
{
	outcome = get_event(sides, true);
	return unused;
}

static THREAD_LOCAL int signals_here;

static void count_here(int number)
{
	signals_here += number != 0;
}

/* Linux gives a signal for the process to its main thread, as long as that admits it. */
static void take_signals_beside_a_reader(void)
{
	timer_t timer;
	pthread_t thread;

	set_handler(SIGALRM, count_here, 0);
	succeeds(timer_create(CLOCK_MONOTONIC, NULL, &timer));
	succeeds(pthread_create(&thread, NULL, block_beside_main, NULL));
	usleep(100000);
	for (int sent = 1; sent <= 200; sent++) {
		succeeds(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 500000},
				       NULL));
		while (signals_here < sent && outcome < 0)
			usleep(2000);
	}
	/* This sends every thread a signal of the C library's own. */
	succeeds(setgid(getgid()));
	usleep(10000);
	gives(outcome, -1);
	succeeds(pthread_cancel(thread));
	succeeds(pthread_join(thread, NULL));
}

Test(interruptions, a_read_is_not_ended_by_a_signal_for_another_thread) {
	start_both(1, 0);
	if (child)
		take_signals_beside_a_reader();
	end_both();
}
