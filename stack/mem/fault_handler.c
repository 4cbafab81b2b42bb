/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/fault_handler.h"

#include <pthread.h>

#include "stack/base/next.h"
#include "stack/mem/guard.h"

/* The flags in which the kernel's action differs from the program's. */
#define OWN_FLAGS (SA_SIGINFO | SA_RESETHAND)
/* With no handler to run, the signal interrupts little. An alternate stack may be too small. */
#define FLAGS_WITHOUT_HANDLER (SA_SIGINFO | SA_RESTART)

/*
 * The last handler that the program gave. Whether it is in force follows from which of the entries
 * below the kernel has, because a child of vfork() resets its actions while it shares this memory.
 */
static struct chained_handler {
	info_handler *_Atomic function;
	atomic_int flags;
} chained[2];

static atomic_bool installed;

static struct chained_handler *chained_for(int number)
{
	return &chained[number == SIGBUS];
}

/* Returns whether the program is not to hear of the signal. */
static bool absorb(siginfo_t *info, void *context)
{
	return (info->si_code > 0 && guard_recover(context)) || fault_mask_withholds(info, context);
}

/* A real fault happens again on return, and ends the program as it would have. */
static void enter_default(int number, siginfo_t *info, void *context)
{
	if (absorb(info, context))
		return;
	NEXT(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
	if (info->si_code <= 0)
		raise(number);
}

static void enter_ignoring(int number, siginfo_t *info, void *context)
{
	if (!absorb(info, context) && info->si_code > 0)
		NEXT(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

static void enter_chained(int number, siginfo_t *info, void *context)
{
	struct chained_handler *handler = chained_for(number);

	if (absorb(info, context))
		return;
	if (handler->flags & SA_RESETHAND)
		fault_handler_change(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
	fault_mask_run_handler(handler->function, number, info, context);
}

static bool is_ours(const struct sigaction *action)
{
	return action->sa_sigaction == enter_default || action->sa_sigaction == enter_ignoring ||
	       action->sa_sigaction == enter_chained;
}

static struct sigaction wrap(int number, struct sigaction action)
{
	if (is_ours(&action))
		return action;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		action.sa_sigaction = action.sa_handler == SIG_DFL ? enter_default : enter_ignoring;
		action.sa_flags = FLAGS_WITHOUT_HANDLER;
		return action;
	}
	chained_for(number)->function = action.sa_sigaction;
	chained_for(number)->flags = action.sa_flags;
	action.sa_sigaction = enter_chained;
	action.sa_flags = (int)(action.sa_flags & ~OWN_FLAGS) | SA_SIGINFO;
	return action;
}

static void unwrap(struct sigaction *action, info_handler *function, int flags)
{
	if (action->sa_sigaction == enter_chained) {
		action->sa_sigaction = function;
		action->sa_flags = (int)((action->sa_flags & ~OWN_FLAGS) | (flags & OWN_FLAGS));
	} else if (is_ours(action)) {
		action->sa_handler = action->sa_sigaction == enter_default ? SIG_DFL : SIG_IGN;
		action->sa_flags = 0;
	}
}

static void step_in_front(int number)
{
	struct sigaction found;
	struct sigaction replaced;
	struct sigaction wrapped;

	NEXT(sigaction)(number, NULL, &found);
	wrapped = wrap(number, found);
	NEXT(sigaction)(number, &wrapped, &replaced);
	/* Another thread has changed it meanwhile. */
	if (replaced.sa_handler != found.sa_handler) {
		wrapped = wrap(number, replaced);
		NEXT(sigaction)(number, &wrapped, NULL);
	}
}

static void install(void)
{
	installed = true;
	step_in_front(SIGSEGV);
	step_in_front(SIGBUS);
}

void guard_install(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install);
}

int fault_handler_change(int number, const struct sigaction *action, struct sigaction *previous)
{
	info_handler *function = chained_for(number)->function;
	int flags = chained_for(number)->flags;
	bool wraps = action && installed;
	struct sigaction wrapped;

	if (wraps)
		wrapped = wrap(number, *action);
	if (NEXT(sigaction)(number, wraps ? &wrapped : action, previous))
		return -1;
	if (previous)
		unwrap(previous, function, flags);
	if (action && !wraps && installed)
		step_in_front(number);
	return 0;
}
