/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/signals.h"

#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/next.h"

/* As much of a siginfo_t as the kernel keeps. */
#define INFO_SIZE 48
/* Patience is counted in ticks, of which a thread that is stopped or starved gets only one. */
#define PATIENCE_TICKS 20

typedef void signal_handler(int number, siginfo_t *info, void *context);

/* Sets of signals are the kernel's part of a sigset_t, which keeps static TLS small. */
struct postponed {
	_Atomic uint64_t arrived;
	uint64_t blocked; /* by us, and not by the program */
	uint64_t unsent;  /* they could be neither queued nor kept, and have lost their details */
	pid_t process;	  /* that they came to, which after a fork is not this one */
	atomic_bool forbid_restart;
	bool masked;
	bool interrupted;
	uint64_t mask_before;
	/* One signal can wait here in place of the kernel's queue. */
	struct {
		signal_handler *entry; /* NULL if there is none */
		uint64_t mask;	       /* what its handler blocks */
		bool needs_own_stack;
		char info[INFO_SIZE];
	} kept;
	/* Those of pthread_kill() stay unblocked, so that a timer can borrow the first's number. */
	struct {
		int timer;
		uint8_t ticks_as; /* 0 if there is no timer */
		uint8_t ticks;
		bool is_stuck;
		uint8_t counts[NSIG - 1];
	} timed;
};

THREAD_LOCAL struct signal_holds signal_holds;
static THREAD_LOCAL struct postponed postponed;
static THREAD_LOCAL volatile sig_atomic_t wake_fd_plus_one;

/* Our wrapper of syscall() first closes the faults that a guarded access has opened. */
static uint64_t set_mask(uint64_t mask)
{
	uint64_t before = 0;

	atomic_signal_fence(memory_order_seq_cst);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &before, sizeof(mask));
	atomic_signal_fence(memory_order_seq_cst);
	return before;
}

static uint64_t kernel_part(const sigset_t *set)
{
	uint64_t part;

	memcpy(&part, set, sizeof(part));
	return part;
}

/* SA_RESETHAND has spent the action on a handler that did not run. */
static void undo_reset(int number, signal_handler *entry)
{
	struct sigaction action;

	if (NEXT(sigaction)(number, NULL, &action) || action.sa_handler != SIG_DFL ||
	    !(action.sa_flags & SA_RESETHAND))
		return;
	action.sa_sigaction = entry;
	NEXT(sigaction)(number, &action, NULL);
}

static bool queue_again(const siginfo_t *info)
{
	return !NEXT(syscall)(SYS_rt_tgsigqueueinfo, getpid(), gettid(), info->si_signo, info);
}

static bool is_from_pthread_kill(const siginfo_t *info)
{
	return info->si_code == SI_TKILL && info->si_pid == getpid();
}

/* A fault would only happen again, and abort() ends the program if the handler returns. */
static bool can_wait(int number, const siginfo_t *info)
{
	if (number == SIGABRT || (postponed.timed.is_stuck && info->si_code == SI_TKILL))
		return !is_from_pthread_kill(info);
	return !(FAULT_SIGNALS & SIGNAL_BIT(number)) || info->si_code <= 0;
}

static bool start_timer(int number, uint64_t patience_ns)
{
	struct timespec tick = timespec_from_ns(patience_ns / PATIENCE_TICKS);
	struct sigevent event = {.sigev_value.sival_ptr = &postponed,
				 .sigev_signo = number,
				 .sigev_notify = SIGEV_THREAD_ID,
				 ._sigev_un._tid = gettid()};

	if (NEXT(syscall)(SYS_timer_create, CLOCK_MONOTONIC, &event, &postponed.timed.timer))
		return false;
	NEXT(syscall)
	(SYS_timer_settime, postponed.timed.timer, 0, &(struct itimerspec){tick, tick}, NULL);
	postponed.timed.ticks_as = (uint8_t)number;
	postponed.timed.ticks = 0;
	return true;
}

static bool is_tick(const siginfo_t *info)
{
	return info->si_code == SI_TIMER && info->si_value.sival_ptr == &postponed;
}

/* With signals blocked. A tick that is still pending would swallow a real one of its number. */
static void send_timed_again(struct postponed *state)
{
	int number = state->timed.ticks_as;
	siginfo_t info;

	state->timed.ticks_as = 0;
	if (!number || state->process != getpid())
		return;
	NEXT(syscall)(SYS_timer_delete, state->timed.timer);
	if (number < SIGRTMIN &&
	    NEXT(syscall)(SYS_rt_sigtimedwait, &(uint64_t){SIGNAL_BIT(number)}, &info,
			  &(struct timespec){0}, sizeof(uint64_t)) == number &&
	    !is_tick(&info))
		queue_again(&info);
	for (number = 1; number < NSIG; number++)
		for (uint8_t *count = &state->timed.counts[number - 1]; *count; --*count)
			NEXT(syscall)(SYS_tgkill, getpid(), gettid(), number);
}

/* Such a signal has no details, so a count is all that need be kept. */
static bool postpone_for_a_time(const siginfo_t *info, int flags, uint64_t patience_ns)
{
	int number = info->si_signo;
	uint8_t *count = &postponed.timed.counts[number - 1];

	if (!is_from_pthread_kill(info) || flags & (int)SA_RESETHAND ||
	    SIGNAL_BIT(number) & FAULT_SIGNALS || *count == UINT8_MAX ||
	    (!postponed.timed.ticks_as && !start_timer(number, patience_ns)))
		return false;
	*count = number < SIGRTMIN ? 1 : *count + 1;
	return true;
}

static void take_tick(void)
{
	if (!postponed.timed.ticks_as || wake_fd_plus_one ||
	    ++postponed.timed.ticks < PATIENCE_TICKS)
		return;
	postponed.timed.is_stuck = true;
	send_timed_again(&postponed);
}

/*
 * A signal goes back to the kernel if it can stay blocked there. One of a fault's numbers cannot,
 * and nor can one that comes a second time: valgrind ignores the mask in a context. A real-time one
 * would come behind later ones, so it is kept too, and they are blocked.
 */
static void postpone(signal_handler *entry, int number, siginfo_t *info, ucontext_t *context,
		     uint64_t patience_ns)
{
	uint64_t bit = SIGNAL_BIT(number);
	uint64_t mask = kernel_part(&context->uc_sigmask);
	uint64_t blocks = bit & ~FAULT_SIGNALS;
	bool can_queue = blocks & ~postponed.arrived;
	struct sigaction action = {0};
	bool needs_own_stack;

	NEXT(sigaction)(number, NULL, &action);
	needs_own_stack =
		action.sa_flags & SA_ONSTACK && !(context->uc_stack.ss_flags & SS_DISABLE);
	if (postpone_for_a_time(info, action.sa_flags, patience_ns)) {
		blocks = 0;
	} else if (!postponed.kept.entry &&
		   (!can_queue || (number >= SIGRTMIN && !needs_own_stack))) {
		postponed.kept.entry = entry;
		postponed.kept.mask =
			kernel_part(&action.sa_mask) | (action.sa_flags & SA_NODEFER ? 0 : bit);
		postponed.kept.needs_own_stack = needs_own_stack;
		memcpy(postponed.kept.info, info, INFO_SIZE);
		blocks |= UINT64_MAX << (SIGRTMIN - 1) & ~mask;
	} else {
		undo_reset(number, entry);
		if (!can_queue || !queue_again(info))
			postponed.unsent |= bit;
	}
	postponed.process = getpid();
	postponed.arrived |= bit;
	postponed.blocked |= blocks;
	if (!(action.sa_flags & SA_RESTART))
		postponed.forbid_restart = true;
	mask |= postponed.blocked;
	memcpy(&context->uc_sigmask, &mask, sizeof(mask));
}

static void wake_thread(void)
{
	if (wake_fd_plus_one)
		NEXT(syscall)(SYS_write, wake_fd_plus_one - 1, &(uint64_t){1}, sizeof(uint64_t));
}

/* A hold lasts until it is settled, since a handler that broke in might never return to do that. */
bool signals_postpone(signal_handler *entry, int number, siginfo_t *info, void *context,
		      uint64_t patience_ns)
{
	int error = errno;

	if (!is_tick(info) &&
	    ((!signal_holds.depth && !signal_holds.unsettled) || !can_wait(number, info)))
		return false;
	/* Until the kernel's handler returns. The wrapper would disturb a guarded access. */
	NEXT(syscall)
	(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){UINT64_MAX}, NULL, sizeof(uint64_t));
	if (is_tick(info)) {
		take_tick();
	} else {
		postpone(entry, number, info, context, patience_ns);
		signal_holds.unsettled = true;
		wake_thread();
	}
	errno = error;
	return true;
}

/* A handler may return by setcontext(). */
static NOINLINE void run_handler(signal_handler *entry, siginfo_t *info, uint64_t mask)
{
	volatile bool is_due = true;
	ucontext_t context = {0};

	getcontext(&context);
	if (is_due) {
		is_due = false;
		memcpy(&context.uc_sigmask, &mask, sizeof(mask));
		entry(info->si_signo, info, &context);
	}
}

/* Does with the kept signal what the kernel would under that mask. */
static void deliver_kept(const struct postponed *due, uint64_t mask)
{
	bool is_ours = due->process == getpid();
	siginfo_t info = {0};

	memcpy(&info, due->kept.info, INFO_SIZE);
	if (is_ours && !(mask & SIGNAL_BIT(info.si_signo)) && !due->kept.needs_own_stack) {
		set_mask(mask | due->kept.mask);
		run_handler(due->kept.entry, &info, mask);
		return;
	}
	undo_reset(info.si_signo, due->kept.entry);
	if (is_ours && !queue_again(&info))
		NEXT(syscall)(SYS_tgkill, getpid(), gettid(), info.si_signo);
}

void signals_settle(void)
{
	struct postponed due;
	uint64_t mask;
	int error;

	if (signal_holds.depth)
		return;
	error = errno;
	mask = set_mask(UINT64_MAX);
	due = postponed;
	postponed = (struct postponed){0};
	signal_holds.unsettled = false;
	mask = due.masked && !due.interrupted ? due.mask_before : mask & ~due.blocked;
	for (uint64_t left = due.unsent; left && due.process == getpid(); left &= left - 1)
		NEXT(syscall)(SYS_tgkill, getpid(), gettid(), __builtin_ctzll(left) + 1);
	send_timed_again(&due);
	if (due.kept.entry)
		deliver_kept(&due, mask);
	set_mask(mask);
	if (due.interrupted)
		set_mask(due.mask_before);
	errno = error;
}

bool signals_arrived(void)
{
	return load_relaxed(&postponed.arrived);
}

bool signals_allow_restart(void)
{
	return !load_relaxed(&postponed.forbid_restart);
}

void signals_wake_through(int fd)
{
	wake_fd_plus_one = MAX(fd, -1) + 1;
	postponed.timed.ticks = 0;
	atomic_signal_fence(memory_order_seq_cst);
}

void signals_mask_until_release(const sigset_t *mask)
{
	uint64_t wanted = 0;
	uint64_t before;

	/* The C library's own signals, between the two ranges, are never blocked. */
	for (int number = 1; number < NSIG; number++)
		if ((number <= SIGSYS || number >= SIGRTMIN) && sigismember(mask, number) == 1)
			wanted |= SIGNAL_BIT(number);
	before = set_mask(UINT64_MAX);
	postponed.mask_before = before & ~postponed.blocked;
	postponed.masked = signal_holds.unsettled = true;
	set_mask(wanted | postponed.blocked);
}

void signals_note_interruption(void)
{
	postponed.interrupted = postponed.masked;
}
