/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/fatal_signals.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/base/next.h"
#include "stack/base/signals.h"
#include "stack/base/spinlock.h"
#include "stack/base/valgrind.h"
#include "stack/mem/fault_handler.h"

#define MEMORY_FAULTS (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS))
/* The instruction runs again when the handler returns. */
#define RECURRING (MEMORY_FAULTS | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGILL))
#define REQUESTS_TO_END                                                                            \
	(SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGTERM))
#define STOPPING                                                                                   \
	(SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))
#define UNCOVERED                                                                                  \
	(HARMLESS_SIGNALS | STOPPING | REQUESTS_TO_END | MEMORY_FAULTS | SIGNAL_BIT(SIGKILL))

/* Longer than a flush; and than the way from its end to the kernel. */
#define FLUSH_AWAITED_NS (60 * SECOND)
#define DEATH_AWAITED_NS SECOND

static struct kernel_sigaction true_actions[NSIG];
static bool enabled;
/* A child of vfork() shares this memory, and has actions of its own. */
static _Atomic pid_t covered_process;
static void (*_Atomic last_flush)(void);
/* A fault may fail to recur, so the wait for a death has an end. */
static _Atomic uint64_t awaited_until_ns;

static info_handler enter_stand_in;

/* Past every wrapper, a sanitizer's too. Returns the action that there was. */
static struct kernel_sigaction exchange_action(int number, const struct kernel_sigaction *action)
{
	struct kernel_sigaction before = {.handler = SIG_ERR};
	int error = errno;

	NEXT(syscall)(SYS_rt_sigaction, number, action, &before, sizeof(uint64_t));
	errno = error;
	return before;
}

static sighandler_t handler_of(int number)
{
	return exchange_action(number, NULL).handler;
}

static bool is_stand_in(sighandler_t handler)
{
	return (void *)handler == (void *)enter_stand_in;
}

/* An init process has no default action but a fault's. Valgrind cannot repeat a fault exactly. */
static bool is_covered(int number)
{
	uint64_t covered = covered_process == 1 ? RECURRING & ~UNCOVERED : ~UNCOVERED;

	if (runs_under_valgrind())
		covered &= ~FAULT_SIGNALS;
	return number > 0 && number < NSIG && (number <= SIGSYS || number >= SIGRTMIN) &&
	       covered & SIGNAL_BIT(number);
}

static bool is_from_outside(const siginfo_t *info)
{
	return (info->si_code == SI_USER || info->si_code == SI_QUEUE ||
		info->si_code == SI_TKILL) &&
	       info->si_pid != getpid();
}

static bool recurs(int number, const siginfo_t *info)
{
	return SIGNAL_BIT(number) & RECURRING && info->si_code > 0 &&
	       !(number == SIGBUS && info->si_code == BUS_MCEERR_AO);
}

static void change_mask(int how, uint64_t signals)
{
	NEXT(syscall)(SYS_rt_sigprocmask, how, &signals, NULL, sizeof(signals));
}

/* The program is as good as dead, so none of its handlers runs. Ctrl-C still ends the wait. */
static void flush(int number UNUSED, siginfo_t *info UNUSED, void *context)
{
	const sigset_t *blocked = &((ucontext_t *)context)->uc_sigmask;

	awaited_until_ns = clock_now_ns() + FLUSH_AWAITED_NS;
	for (int other = 1; other <= SIGTERM; other++)
		if (SIGNAL_BIT(other) & REQUESTS_TO_END && !sigismember(blocked, other) &&
		    handler_of(other) == SIG_DFL)
			change_mask(SIG_UNBLOCK, SIGNAL_BIT(other));
	last_flush();
	awaited_until_ns = clock_now_ns() + DEATH_AWAITED_NS;
}

/* The mask that returns may block it, as after sigsuspend(). Valgrind would ignore a change. */
static void send_again(int number, siginfo_t *info, ucontext_t *context)
{
	if (NEXT(syscall)(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info))
		NEXT(syscall)(SYS_kill, getpid(), number);
	sigdelset(&context->uc_sigmask, number);
	if (runs_under_valgrind())
		change_mask(SIG_UNBLOCK, SIGNAL_BIT(number));
}

UNINSTRUMENTED void fatal_signal_take(int number, siginfo_t *info, void *context)
{
	if (getpid() == 1 && !recurs(number, info))
		return;
	change_mask(SIG_BLOCK, UINT64_MAX);
	if (covered_process == getpid() && !is_from_outside(info))
		fault_mask_run_handler(flush, number, info, context);
	exchange_action(number, &(struct kernel_sigaction){.handler = SIG_DFL});
	if (!recurs(number, info))
		send_again(number, info, context);
}

/*
 * A handler that was set past the wrappers may pass its signals on to the one that it found, where
 * it would have left a default action alone. A thread that has the engine flushes once it lets go.
 */
static UNINSTRUMENTED void enter_stand_in(int number, siginfo_t *info, void *context)
{
	sighandler_t handler = handler_of(number);

	if (!is_stand_in(handler) && handler != SIG_DFL && !recurs(number, info))
		return;
	if (is_from_outside(info) ||
	    !signals_postpone(enter_stand_in, number, info, context, ENGINE_PATIENCE))
		fatal_signal_take(number, info, context);
}

void fatal_signal_stand_in(int number)
{
	struct sigaction ours = {.sa_sigaction = enter_stand_in,
				 .sa_flags = SA_SIGINFO | SA_RESTART};
	struct kernel_sigaction found;
	struct sigaction replaced;
	int error = errno;

	if (!enabled || !covered_process || !is_covered(number) || covered_process != getpid())
		return;
	found = exchange_action(number, NULL);
	if (found.handler != SIG_DFL)
		return;
	true_actions[number] = found;
	sigfillset(&ours.sa_mask);
	/* Another thread may have changed it meanwhile. */
	if (!NEXT(__sigaction)(number, &ours, &replaced) && replaced.sa_handler != SIG_DFL)
		NEXT(__sigaction)(number, &replaced, NULL);
	errno = error;
}

void fatal_signal_step_aside(int number)
{
	struct kernel_sigaction replaced;

	if (!is_covered(number) || !is_stand_in(handler_of(number)))
		return;
	replaced = exchange_action(number, &true_actions[number]);
	if (!is_stand_in(replaced.handler))
		exchange_action(number, &replaced);
}

const struct kernel_sigaction *fatal_signal_true_action(int number, sighandler_t handler)
{
	return is_stand_in(handler) ? &true_actions[number] : NULL;
}

void fatal_signals_enable(void)
{
	enabled = true;
}

void fatal_signals_start(void (*flush_all)(void))
{
	last_flush = flush_all;
	covered_process = getpid();
	if (enabled)
		guard_install();
	for (int number = 1; number < NSIG; number++)
		fatal_signal_stand_in(number);
}

void fatal_signals_stop(void)
{
	for (int number = 1; covered_process && number < NSIG; number++)
		fatal_signal_step_aside(number);
	covered_process = 0;
	awaited_until_ns = 0;
}

void fatal_signals_await(void)
{
	while (awaited_until_ns && clock_now_ns() < awaited_until_ns && covered_process == getpid())
		let_any_thread_run();
}

bool fatal_signals_are_ignored(void)
{
	for (int number = 1; number <= SIGSYS; number++)
		if (SIGNAL_BIT(number) & FORCED_SIGNALS && handler_of(number) == SIG_IGN)
			return true;
	return false;
}

CONSTRUCTOR(RANK_MEMORY) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, fatal_signals_stop);
}
