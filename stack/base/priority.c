/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/priority.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/compiler.h"
#include "stack/base/fork.h"

#define THREADS_MAX 8
#define PRIORITY_MAX 99
#define FLAG_RESET_ON_FORK 1U

static cpu_set_t first_cpus;
static _Atomic pid_t threads[THREADS_MAX];
static atomic_int highest_priority; /* of the program's real-time threads; 0 for none */

/* A thread that may not stand above the program must find a CPU that the program leaves free. */
static void raise_above(pid_t thread, int priority)
{
	struct scheduling scheduling = {.size = sizeof(scheduling),
					.policy = SCHED_FIFO,
					.priority = MIN(priority + 1, PRIORITY_MAX)};
	bool raised = !syscall(SYS_sched_setattr, thread, &scheduling, 0);
	cpu_set_t all;

	if (raised && priority < PRIORITY_MAX)
		return;
	memset(&all, 0xff, sizeof(all));
	sched_setaffinity(thread, sizeof(all), &all);
	scheduling = (struct scheduling){.size = sizeof(scheduling), .policy = SCHED_OTHER};
	if (!raised)
		syscall(SYS_sched_setattr, thread, &scheduling, 0);
}

/* Since Linux 6.12, a waking thread with a shorter time slice preempts the running one. */
void priority_wake_promptly(bool prompt)
{
	struct scheduling scheduling = {0};

	if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) ||
	    scheduling.priority)
		return;
	scheduling.policy = SCHED_OTHER;
	scheduling.runtime_ns = prompt ? 100 * MICROSECOND : 0;
	syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

static void replace_thread(pid_t old, pid_t new)
{
	for (size_t i = 0; i < THREADS_MAX; i++)
		if (atomic_compare_exchange_strong(&threads[i], &(pid_t){old}, new))
			return;
}

void priority_withdraw(void)
{
	replace_thread(gettid(), 0);
}

void priority_enrol(void)
{
	int priority;

	sched_setaffinity(0, sizeof(first_cpus), &first_cpus);
	prctl(PR_SET_TIMERSLACK, MICROSECOND);
	priority_wake_promptly(true);
	replace_thread(0, gettid());
	priority = highest_priority;
	if (priority)
		raise_above(0, priority);
}

void threads_outrank(int priority)
{
	int highest = highest_priority;
	int saved_errno = errno;

	do
		if (priority <= highest || priority > PRIORITY_MAX)
			return;
	while (!atomic_compare_exchange_weak(&highest_priority, &highest, priority));
	for (size_t i = 0; i < THREADS_MAX; i++)
		if (threads[i])
			raise_above(threads[i], highest_priority);
	errno = saved_errno;
}

void threads_outrank_caller(void)
{
	struct scheduling scheduling = {0};
	int saved_errno = errno;

	if (!syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0))
		threads_outrank((int)scheduling.priority);
	errno = saved_errno;
}

static bool set_reset_on_fork(bool resets)
{
	struct scheduling scheduling = {0};

	if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) ||
	    scheduling.policy != SCHED_DEADLINE ||
	    (scheduling.flags & FLAG_RESET_ON_FORK) == resets)
		return false;
	scheduling.flags ^= FLAG_RESET_ON_FORK;
	return !syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

bool priority_allow_threads(void)
{
	return set_reset_on_fork(true);
}

void priority_restore(bool lifted)
{
	if (lifted)
		set_reset_on_fork(false);
}

static void in_child(void)
{
	for (size_t i = 0; i < THREADS_MAX; i++)
		threads[i] = 0;
	highest_priority = 0;
}

CONSTRUCTOR(RANK_DESCRIPTORS) static void note_first_cpus(void)
{
	sched_getaffinity(0, sizeof(first_cpus), &first_cpus);
	FOLLOW_FORKS(NULL, NULL, in_child);
}
