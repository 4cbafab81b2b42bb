/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/signals.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/clock.h"

#define PATIENCE (200 * MILLISECOND)

TestSuite(signals, .timeout = TEST_SECONDS);

static volatile int handled;
static volatile int values[8];
static sigset_t mask_in_context;

static void enter(int number, siginfo_t *info, void *context)
{
	if (signals_postpone(enter, number, info, context, PATIENCE))
		return;
	values[handled++] = info->si_value.sival_int;
	mask_in_context = ((ucontext_t *)context)->uc_sigmask;
}

static void handle(int number, unsigned int flags)
{
	struct sigaction action = {.sa_sigaction = enter, .sa_flags = (int)(flags | SA_SIGINFO)};

	handled = 0;
	cr_assert(!sigaction(number, &action, NULL));
}

static bool has_handler(int number)
{
	struct sigaction action;

	return !sigaction(number, NULL, &action) && action.sa_handler != SIG_DFL;
}

static void send_value(int number, int value)
{
	cr_assert(!pthread_sigqueue(pthread_self(), number, (union sigval){.sival_int = value}));
}

static bool is_blocked(int number)
{
	sigset_t mask;

	return !pthread_sigmask(SIG_BLOCK, NULL, &mask) && sigismember(&mask, number);
}

Test(signals, real_time_ones_come_in_order_at_the_outermost_release) {
	handle(SIGRTMIN, 0);
	signals_hold();
	signals_hold();
	for (int value = 0; value < 3; value++)
		send_value(SIGRTMIN, value);
	signals_release();
	cr_assert(!handled && signals_arrived());
	signals_release();
	cr_assert(handled == 3 && values[0] == 0 && values[1] == 1 && values[2] == 2);
	cr_assert(!is_blocked(SIGRTMIN) && !is_blocked(SIGRTMAX));
}

Test(signals, a_late_handlers_context_has_the_mask_that_it_interrupted) {
	sigset_t just;

	handle(SIGRTMIN, 0);
	sigemptyset(&just);
	sigaddset(&just, SIGUSR2);
	cr_assert(!pthread_sigmask(SIG_BLOCK, &just, NULL));
	signals_hold();
	send_value(SIGRTMIN, 7);
	signals_release();
	cr_assert(handled && sigismember(&mask_in_context, SIGUSR2));
	cr_assert(!sigismember(&mask_in_context, SIGRTMIN));
}

static void fork_with_one_postponed(int number)
{
	pid_t child;
	int status;

	handle(number, SA_RESETHAND);
	signals_hold();
	send_value(number, 7);
	child = fork();
	signals_release();
	if (!child)
		_exit(handled || is_blocked(number) || !has_handler(number));
	cr_assert(handled == 1 && values[0] == 7 && !has_handler(number));
	cr_assert(waitpid(child, &status, 0) == child && !status);
}

Test(signals, a_handler_for_one_signal_runs_once_and_not_in_a_child) {
	fork_with_one_postponed(SIGUSR1);
	fork_with_one_postponed(SIGRTMIN);
}

static void arrive_under_a_mask(int number)
{
	sigset_t just;
	sigset_t open;

	handle(number, 0);
	sigemptyset(&just);
	sigaddset(&just, number);
	cr_assert(!pthread_sigmask(SIG_BLOCK, &just, &open));
	signals_hold();
	signals_mask_until_release(&open);
	send_value(number, 7);
	signals_release();
	cr_assert(!handled && is_blocked(number));

	signals_hold();
	signals_mask_until_release(&open);
	cr_assert(signals_arrived());
	signals_note_interruption();
	signals_release();
	cr_assert(handled == 1 && values[0] == 7 && is_blocked(number));
}

Test(signals, one_that_only_a_wait_admits_is_pending_until_it_interrupts_one) {
	arrive_under_a_mask(SIGUSR1);
	arrive_under_a_mask(SIGRTMIN);
}

Test(signals, one_with_the_number_of_a_fault_waits_without_being_blocked) {
	handle(SIGFPE, 0);
	signals_hold();
	send_value(SIGFPE, 7);
	cr_assert(!handled && !is_blocked(SIGFPE));
	signals_release();
	cr_assert(handled == 1 && values[0] == 7);
}

Test(signals, a_fault_and_an_abort_do_not_wait) {
	handle(SIGABRT, 0);
	signals_hold();
	cr_assert(!signals_postpone(enter, SIGILL, &(siginfo_t){.si_code = ILL_ILLOPC}, NULL,
				    PATIENCE));
	cr_assert(!raise(SIGABRT) && handled);
	signals_release();
}

static bool has_timer(void)
{
	FILE *timers = fopen("/proc/self/timers", "re");
	char line[80];
	bool found = false;

	cr_assert(timers);
	while (fgets(line, sizeof(line), timers))
		found |= strstr(line, "tid") != NULL;
	fclose(timers);
	return found;
}

Test(signals, those_of_pthread_kill_wait_and_are_counted_as_the_kernel_would) {
	for (int queues = 0; queues < 2; queues++) {
		handle(queues ? SIGRTMIN : SIGUSR1, 0);
		signals_hold();
		for (int i = 0; i < 3; i++)
			cr_assert(!pthread_kill(pthread_self(), queues ? SIGRTMIN : SIGUSR1));
		cr_assert(!handled && signals_arrived() && has_timer());
		signals_release();
		cr_assert_eq(handled, queues ? 3 : 1);
		cr_assert(!has_timer());
	}
}

Test(signals, one_of_pthread_kill_reaches_a_thread_that_is_stuck_but_not_one_that_waits) {
	handle(SIGUSR1, 0);
	handle(SIGUSR2, 0);
	signals_hold();
	cr_assert(!pthread_kill(pthread_self(), SIGUSR1) && !pthread_kill(pthread_self(), SIGUSR2));
	for (int tick = 0; tick < 30; tick++) {
		signals_wake_through(-1);
		pause();
	}
	cr_assert(!handled);
	while (!handled)
		usleep(1000);
	cr_assert(handled == 2 && !has_timer());
	signals_release();
	cr_assert(handled == 2);
}

/* As when the thread loses its core during the release. */
Test(signals, a_tick_that_is_pending_does_not_swallow_the_signal) {
	sigset_t just;
	sigset_t pending;

	handle(SIGUSR1, 0);
	sigemptyset(&just);
	sigaddset(&just, SIGUSR1);
	signals_hold();
	cr_assert(!pthread_kill(pthread_self(), SIGUSR1) &&
		  !pthread_sigmask(SIG_BLOCK, &just, NULL));
	while (!sigpending(&pending) && !sigismember(&pending, SIGUSR1))
		usleep(1000);
	signals_release();
	cr_assert(!pthread_sigmask(SIG_UNBLOCK, &just, NULL) && handled == 1);
}
