/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/endurance/deaths.h"

#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "test/endurance/census.h"

#define LAST_REAL_TIME (NSIG - 2) /* valgrind keeps the one above */
#if defined(__x86_64__)
#define TRAP_SIGNAL SIGILL
#else
#define TRAP_SIGNAL SIGTRAP
#endif

_Noreturn void __stack_chk_fail(void);

static void do_nothing(int number)
{
	(void)number;
}

static void break_pipe(void)
{
	int ends[2];

	insist(!pipe(ends) && !close(ends[0]));
	dprintf(ends[1], "unread");
}

static void break_pipe_after_ignoring(void)
{
	signal(SIGPIPE, SIG_IGN);
	break_pipe();
	signal(SIGPIPE, SIG_DFL);
	break_pipe();
}

static void outgrow_file(void)
{
	insist(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){0}));
	dprintf(memfd_create("full", 0), "more");
}

/* It dies although its own mask blocks the signal. */
static void await_alarm(void)
{
	sigset_t signals;
	sigset_t before;

	sigemptyset(&signals);
	sigaddset(&signals, SIGALRM);
	sigprocmask(SIG_BLOCK, &signals, &before);
	setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1}, NULL);
	sigsuspend(&before);
}

static void await_timer(void)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = LAST_REAL_TIME};
	timer_t timer;

	insist(!timer_create(CLOCK_MONOTONIC, &event, &timer));
	timer_settime(timer, 0, &(struct itimerspec){{0, 100000}, {0, 1}}, NULL);
	pause();
}

static void trap(void)
{
	__builtin_trap();
}

static void trap_past_handler(void)
{
	sysv_signal(TRAP_SIGNAL, do_nothing);
	trap();
}

#if defined(__x86_64__)
static void divide(void)
{
	__asm__ volatile("div %0" : : "c"(0) : "rax", "rdx");
}

static void meet_breakpoint(void)
{
	__asm__ volatile("int3");
}
#endif

/* The block is too large for a thread's cache, so the allocator aborts with its lock held. */
static void free_twice(void)
{
	void *volatile block = malloc(5000);

	close(STDERR_FILENO);
	free(block);
	free(block); /* NOLINT(clang-analyzer-unix.Malloc) */
}

static void smash_stack(void)
{
	close(STDERR_FILENO);
	__stack_chk_fail();
}

static void abort_past_handler(void)
{
	signal(SIGABRT, do_nothing);
	smash_stack();
}

static void abort_past_raw_handler(void)
{
	uint64_t action[4]; /* the kernel's, which starts with the handler */

	signal(SIGABRT, do_nothing);
	insist(!syscall(SYS_rt_sigaction, SIGABRT, NULL, action, sizeof(uint64_t)));
	action[0] = (uintptr_t)do_nothing;
	insist(!syscall(SYS_rt_sigaction, SIGABRT, action, NULL, sizeof(uint64_t)));
	abort();
}

static void abort_while_ignoring(void)
{
	signal(SIGABRT, SIG_IGN);
	smash_stack();
}

static const struct death deaths[] = {
	{"pipe", SIGPIPE, break_pipe},
	{"pipe-again", SIGPIPE, break_pipe_after_ignoring},
	{"file-size", SIGXFSZ, outgrow_file},
	{"alarm", SIGALRM, await_alarm},
	{"timer", LAST_REAL_TIME, await_timer},
	{"trap", TRAP_SIGNAL, trap},
	{"trap-handled", TRAP_SIGNAL, trap_past_handler},
#if defined(__x86_64__)
	{"divide", SIGFPE, divide},
	{"breakpoint", SIGTRAP, meet_breakpoint},
#endif
	{"double-free", SIGABRT, free_twice},
	{"smash", SIGABRT, smash_stack},
	{"abort-handled", SIGABRT, abort_past_handler},
	{"abort-raw", SIGABRT, abort_past_raw_handler},
	{"abort-ignored", SIGABRT, abort_while_ignoring},
};

const struct death *death_named(const char *name)
{
	for (size_t i = 0; i < sizeof(deaths) / sizeof(*deaths); i++)
		if (!strcmp(deaths[i].name, name))
			return &deaths[i];
	return NULL;
}
