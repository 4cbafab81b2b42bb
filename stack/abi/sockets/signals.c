/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/signals.h"

#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "stack/abi/sockets/sockets.h"
#include "stack/base/next.h"

/* As much of a siginfo_t as the kernel keeps. */
#define INFO_SIZE 48

typedef void signal_handler(int number, siginfo_t *info, void *context);

/* A handler of one argument ignores the other two, as it does when the kernel calls it. */
static struct {
	signal_handler *_Atomic handler;
	atomic_bool wants_info;
} installed[NSIG];

static THREAD_LOCAL struct {
	volatile sig_atomic_t held;
	volatile sig_atomic_t interrupting;
	volatile sig_atomic_t wake_fd_plus_one;
	_Atomic uint64_t arrived;
	_Atomic uint64_t unsent; /* see postpone() */
	bool masked;
	uint64_t mask_before; /* the kernel's part of a sigset_t, which keeps static TLS small */
	/* A real-time signal that was sent again would come behind later ones, so it is kept. */
	struct {
		pid_t process; /* 0 if there is none */
		uint64_t mask;
		char info[INFO_SIZE];
	} kept;
} thread;

static void change_mask(int how, uint64_t mask, uint64_t *before)
{
	syscall(SYS_rt_sigprocmask, how, &mask, before, sizeof(mask));
}

static void enter_handler(int number, siginfo_t *info, void *context);

/* valgrind ignores the mask in a context, so there it comes back at once, and must be sent later.
 */
static void postpone(int number, siginfo_t *info, ucontext_t *context)
{
	uint64_t blocked = UINT64_C(1) << (number - 1);
	uint64_t again = thread.arrived & blocked;
	uint64_t interrupted;
	uint64_t handlers;
	struct sigaction action;
	bool keeps;

	NEXT(sigaction)(number, NULL, &action);
	keeps = (number >= SIGRTMIN || again) && !thread.kept.process &&
		(!(action.sa_flags & SA_ONSTACK) || context->uc_stack.ss_flags & SS_DISABLE);
	memcpy(&interrupted, &context->uc_sigmask, sizeof(interrupted));
	if (keeps)
		blocked |= UINT64_MAX << (SIGRTMIN - 1) & ~interrupted;
	change_mask(SIG_BLOCK, blocked, &handlers);
	handlers &= ~atomic_fetch_or(&thread.arrived, blocked);
	interrupted |= thread.arrived;
	memcpy(&context->uc_sigmask, &interrupted, sizeof(interrupted));
	if (!(action.sa_flags & SA_RESTART))
		thread.interrupting = true;
	if (keeps) {
		thread.kept.process = getpid();
		thread.kept.mask = handlers | again;
		memcpy(thread.kept.info, info, INFO_SIZE);
	} else {
		action.sa_sigaction = enter_handler;
		if (action.sa_flags & SA_RESETHAND)
			NEXT(sigaction)(number, &action, NULL);
		if (again)
			thread.unsent |= again;
		else
			syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
	}
	if (thread.wake_fd_plus_one)
		syscall(SYS_write, thread.wake_fd_plus_one - 1, &(uint64_t){1}, sizeof(uint64_t));
}

static void enter_handler(int number, siginfo_t *info, void *context)
{
	int error = errno;

	if (!thread.held) {
		atomic_load (&installed[number].handler)(number, info, context);
		return;
	}
	postpone(number, info, context);
	errno = error;
}

bool signals_hold(void)
{
	if (thread.held)
		return false;
	thread.held = true;
	atomic_signal_fence(memory_order_seq_cst);
	return true;
}

/* Runs the handler as the kernel would have, and leaves the mask as it was. */
static COLD void handle_kept(void)
{
	volatile bool is_due = thread.kept.process == getpid();
	siginfo_t info = {0};
	ucontext_t context;
	uint64_t mask;

	memcpy(&info, thread.kept.info, INFO_SIZE);
	thread.kept.process = 0;
	change_mask(SIG_SETMASK, thread.kept.mask, &mask);
	getcontext(&context);
	if (is_due) {
		is_due = false;
		atomic_load (&installed[info.si_signo].handler)(info.si_signo, &info, &context);
	}
	change_mask(SIG_SETMASK, mask, NULL);
}

void signals_release(void)
{
	uint64_t mask_before = thread.mask_before;
	bool masked = thread.masked;

	thread.masked = false;
	atomic_signal_fence(memory_order_seq_cst);
	thread.held = false;
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(signals_arrived())) {
		uint64_t arrived = atomic_exchange(&thread.arrived, 0);

		thread.interrupting = false;
		if (thread.kept.process)
			handle_kept();
		for (uint64_t left = atomic_exchange(&thread.unsent, 0); left; left &= left - 1)
			syscall(SYS_tgkill, getpid(), gettid(), __builtin_ctzll(left) + 1);
		change_mask(SIG_UNBLOCK, arrived, NULL);
	}
	if (unlikely(masked))
		change_mask(SIG_SETMASK, mask_before, NULL);
}

bool signals_arrived(void)
{
	return load_relaxed(&thread.arrived);
}

bool signals_allow_restart(void)
{
	return !thread.interrupting;
}

void signals_wake_through(int fd)
{
	thread.wake_fd_plus_one = MAX(fd, -1) + 1;
	atomic_signal_fence(memory_order_seq_cst);
}

void signals_mask_until_release(const sigset_t *mask)
{
	uint64_t wanted = 0;
	uint64_t before;

	/* The C library's own signals, between the two ranges, are never blocked. */
	for (int number = 1; number < NSIG; number++)
		if ((number <= SIGSYS || number >= SIGRTMIN) && sigismember(mask, number) == 1)
			wanted |= UINT64_C(1) << (number - 1);
	change_mask(SIG_SETMASK, UINT64_MAX, &before);
	thread.mask_before = before & ~load_relaxed(&thread.arrived);
	thread.masked = true;
	change_mask(SIG_SETMASK, wanted | load_relaxed(&thread.arrived), NULL);
}

/* These cannot wait: the instruction that caused one would only cause it again. */
static bool is_fault(int number)
{
	return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
	       number == SIGTRAP || number == SIGABRT || number == SIGSYS;
}

int sockets_sigaction(int number, const struct sigaction *action, struct sigaction *previous)
{
	struct sigaction wrapped;
	signal_handler *handler;
	bool wanted_info;

	if (number <= 0 || number >= NSIG || is_fault(number) || !sockets_enabled())
		return SOCKETS_PASS;
	handler = atomic_load(&installed[number].handler);
	wanted_info = atomic_load(&installed[number].wants_info);
	if (action && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
	    action->sa_sigaction != enter_handler && !sockets_memory_is_borrowed()) {
		atomic_store(&installed[number].handler, action->sa_sigaction);
		atomic_store(&installed[number].wants_info, action->sa_flags & SA_SIGINFO);
		wrapped = *action;
		wrapped.sa_sigaction = enter_handler;
		wrapped.sa_flags |= SA_SIGINFO;
		action = &wrapped;
	}
	if (NEXT(sigaction)(number, action, previous))
		return -errno;
	if (previous && previous->sa_sigaction == enter_handler) {
		previous->sa_sigaction = handler;
		if (!wanted_info)
			previous->sa_flags &= ~SA_SIGINFO;
	}
	return 0;
}
