/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The C library's calls that choose a signal's action. Its own versions reach the kernel by an
 * inner call, and would displace our fault handler, so each is made from sigaction() here. Every
 * other handler is entered through ours, which postpones it while the thread holds signals.
 */
#include "stack/abi/libc/wrapper.h"

#include "stack/abi/libc/memory/signals.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/abi/verbs/channels.h"
#include "stack/adapter/adapter.h"
#include "stack/adapter/foresight.h"
#include "stack/base/fork.h"
#include "stack/base/signals.h"
#include "stack/mem/fault_handler.h"
#include "stack/mem/fault_mask.h"

/* A handler of one argument ignores the other two, as it does when the kernel calls it. */
static info_handler *_Atomic handlers[NSIG];
/* Those whose action has SA_SIGINFO only for our sake. It outlasts a reset by SA_RESETHAND. */
static atomic_bool info_is_ours[NSIG];
/* Those whose action has SA_RESETHAND. */
static atomic_bool resets[NSIG];
/* Those for which siginterrupt() has told signal() not to restart calls. */
static atomic_bool interrupts[NSIG];

/* A collector might use it, and its details cannot be kept for a limited time as a count can. */
static bool is_from_pthread_sigqueue(const siginfo_t *info)
{
	return signals_are_held() && !sockets_in_use() && info->si_code == SI_QUEUE &&
	       info->si_pid == getpid();
}

static void flush_in_handler(int number UNUSED, siginfo_t *info UNUSED, void *context UNUSED)
{
	adapter_flush();
}

/* A handler runs with another signal mask, which a guarded access in it must find out. */
static UNINSTRUMENTED void enter_handler(int number, siginfo_t *info, void *context)
{
	if (!is_from_pthread_sigqueue(info) &&
	    signals_postpone(enter_handler, number, info, context,
			     sockets_in_use() ? SOCKET_CALL_PATIENCE : ENGINE_PATIENCE))
		return;
	signals_handled |= SIGNAL_BIT(number);
	if (resets[number])
		fatal_signal_stand_in(number);
	fault_mask_run_handler(handlers[number], number, info, context);
	/* abort() now restores the default action by an inner call. */
	if (number == SIGABRT && info->si_code == SI_TKILL && info->si_pid == getpid())
		fault_mask_run_handler(flush_in_handler, number, info, context);
}

/* The process whose actions `handlers` describes. A child of vfork() has others of its own. */
static pid_t owner;

static void become_owner(void)
{
	owner = getpid();
}

CONSTRUCTOR(RANK_ABI) static void follow_forks(void)
{
	become_owner();
	pthread_atfork(NULL, NULL, become_owner);
}

static bool is_signal(int number)
{
	return number > 0 && number < NSIG;
}

/* Returns the handler that enter_handler() has stood for until now. */
static info_handler *wrap(int number, struct sigaction *action)
{
	info_handler *handler = action->sa_sigaction;
	bool has_handler = action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;

	info_is_ours[number] = has_handler && !(action->sa_flags & SA_SIGINFO);
	resets[number] = action->sa_flags & SA_RESETHAND;
	if (!has_handler)
		return handlers[number];
	channel_note_handler(number, action->sa_flags);
	action->sa_sigaction = enter_handler;
	action->sa_flags |= SA_SIGINFO;
	return atomic_exchange(&handlers[number], handler);
}

static struct sigaction from_kernel(const struct kernel_sigaction *action)
{
	struct sigaction converted = {.sa_handler = action->handler,
				      .sa_flags = (int)action->flags,
				      .sa_restorer = action->restorer};

	memcpy(&converted.sa_mask, &action->mask, sizeof(action->mask));
	return converted;
}

static void after_change(int number, sighandler_t handler)
{
	if (handler == SIG_DFL)
		fatal_signal_stand_in(number);
	else if (handler == SIG_IGN && SIGNAL_BIT(number) & FORCED_SIGNALS)
		foresight_expect_unseen_end();
}

static int change_action(int number, const struct sigaction *action, struct sigaction *previous)
{
	sighandler_t wanted = action ? action->sa_handler : SIG_ERR;
	const struct kernel_sigaction *hidden;
	struct sigaction wrapped;
	info_handler *handler;
	bool hides_info;

	if (is_memory_fault(number))
		return fault_handler_change(number, action, previous);
	if (!is_signal(number))
		return NEXT(sigaction)(number, action, previous);
	handler = handlers[number];
	hides_info = info_is_ours[number];
	if (action && action->sa_sigaction != enter_handler && (!owner || owner == getpid())) {
		wrapped = *action;
		handler = wrap(number, &wrapped);
		action = &wrapped;
	}
	if (NEXT(sigaction)(number, action, previous))
		return -1;
	after_change(number, wanted);
	hidden = previous ? fatal_signal_true_action(number, previous->sa_handler) : NULL;
	if (hidden)
		*previous = from_kernel(hidden);
	if (!previous ||
	    (previous->sa_sigaction != enter_handler && previous->sa_handler != SIG_DFL))
		return 0;
	if (previous->sa_sigaction == enter_handler)
		previous->sa_sigaction = handler;
	if (hides_info)
		previous->sa_flags &= ~SA_SIGINFO;
	return 0;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *previous)
{
	return change_action(number, action, previous);
}

EXPORT __typeof__(sigaction) __sigaction __THROW __attribute__((alias("sigaction")));

static sighandler_t install(int number, sighandler_t handler, int flags, bool masks_itself)
{
	struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
	struct sigaction previous;

	if (handler == SIG_ERR) {
		errno = EINVAL;
		return SIG_ERR;
	}
	if (masks_itself)
		sigaddset(&action.sa_mask, number);
	return change_action(number, &action, &previous) ? SIG_ERR : previous.sa_handler;
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	return install(number, handler, is_signal(number) && interrupts[number] ? 0 : SA_RESTART,
		       true);
}

ALSO_NAMED(ssignal, signal);
EXPORT __typeof__(signal) bsd_signal __THROW __attribute__((alias("signal")));

/* What signal() means to a program built for strict ISO C. */
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler)
{
	return install(number, handler, (int)(SA_RESETHAND | SA_NODEFER), false);
}

ALSO_NAMED(sysv_signal, __sysv_signal);

EXPORT int sigignore(int number)
{
	return install(number, SIG_IGN, 0, false) == SIG_ERR ? -1 : 0;
}

EXPORT int siginterrupt(int number, int interrupt)
{
	struct sigaction action;

	if (change_action(number, NULL, &action))
		return -1;
	interrupts[number] = interrupt;
	action.sa_flags = interrupt ? action.sa_flags & ~SA_RESTART : action.sa_flags | SA_RESTART;
	return change_action(number, &action, NULL);
}

EXPORT sighandler_t sigset(int number, sighandler_t disposition)
{
	struct sigaction wanted = {.sa_handler = disposition};
	bool holds = disposition == SIG_HOLD;
	struct sigaction previous;
	sigset_t before;
	sigset_t just;

	sigemptyset(&just);
	if (sigaddset(&just, number) || change_action(number, holds ? NULL : &wanted, &previous) ||
	    sigprocmask(holds ? SIG_BLOCK : SIG_UNBLOCK, &just, &before))
		return SIG_ERR;
	return sigismember(&before, number) ? SIG_HOLD : previous.sa_handler;
}

static long fault_sigaction_syscall(int number, const struct kernel_sigaction *action,
				    struct kernel_sigaction *previous)
{
	struct sigaction wanted = action ? from_kernel(action) : (struct sigaction){0};
	struct sigaction before;

	if (fault_handler_change(number, action ? &wanted : NULL, &before))
		return -1;
	if (previous) {
		*previous = (struct kernel_sigaction){
			before.sa_handler, (unsigned int)before.sa_flags, before.sa_restorer, 0};
		memcpy(&previous->mask, &before.sa_mask, sizeof(previous->mask));
	}
	return 0;
}

long sigaction_syscall(int number, const struct kernel_sigaction *action,
		       struct kernel_sigaction *previous)
{
	const struct kernel_sigaction *hidden;
	struct kernel_sigaction now;

	if (is_memory_fault(number))
		return fault_sigaction_syscall(number, action, previous);
	if (NEXT(syscall)(SYS_rt_sigaction, number, action, previous, sizeof(uint64_t)))
		return -1;
	hidden = previous ? fatal_signal_true_action(number, previous->handler) : NULL;
	if (hidden)
		*previous = *hidden;
	/* `previous` may have overwritten `action`. */
	if (action && adapter_is_running() &&
	    !NEXT(syscall)(SYS_rt_sigaction, number, NULL, &now, sizeof(uint64_t)))
		after_change(number, now.handler);
	return 0;
}
