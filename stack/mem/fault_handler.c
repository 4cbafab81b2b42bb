/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/fault_handler.h"

#include <pthread.h>

#include "stack/base/next.h"
#include "stack/mem/fatal_signals.h"
#include "stack/mem/guard.h"

/* The flags in which the kernel's action differs from the program's. */
#define OWN_FLAGS (SA_SIGINFO | SA_RESETHAND)
/* With no handler to run, the signal interrupts little. An alternate stack may be too small. */
#define FLAGS_WITHOUT_HANDLER (SA_SIGINFO | SA_RESTART)

/*
 * The last few handlers that the program gave. Which is in force follows from which of the entries
 * below the kernel has. A child of vfork() resets its actions while it shares this memory, and code
 * that goes past the wrappers may keep an entry, to call it or to put it back.
 */
#define CHAINED_MAX 8

static struct chain {
	struct chained_handler {
		info_handler *_Atomic function;
		atomic_int flags;
	} handlers[CHAINED_MAX];
	atomic_uint filled;
	atomic_uint latest;
} chains[2];

static atomic_bool installed;

_Atomic uint64_t guard_trust_ns = GUARD_TRUST_NS;

static struct chain *chain_for(int number)
{
	return &chains[number == SIGBUS];
}

/* Returns whether the program is not to hear of the signal. */
static bool absorb(siginfo_t *info, void *context)
{
	return (info->si_code > 0 && guard_recover(context)) || fault_mask_withholds(info, context);
}

static void enter_default(int number, siginfo_t *info, void *context)
{
	if (!absorb(info, context))
		fatal_signal_take(number, info, context);
}

static void enter_ignoring(int number, siginfo_t *info, void *context)
{
	if (!absorb(info, context) && info->si_code > 0 && info->si_code != BUS_MCEERR_AO)
		fatal_signal_take(number, info, context);
}

static void enter_chained(unsigned int index, int number, siginfo_t *info, void *context)
{
	struct chained_handler *handler = &chain_for(number)->handlers[index];

	if (absorb(info, context))
		return;
	if (handler->flags & SA_RESETHAND)
		fault_handler_change(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
	fault_mask_run_handler(handler->function, number, info, context);
}

#define ENTRY(index)                                                                               \
	static void enter_##index(int number, siginfo_t *info, void *context)                      \
	{                                                                                          \
		enter_chained(index, number, info, context);                                       \
	}

ENTRY(0)
ENTRY(1)
ENTRY(2)
ENTRY(3)
ENTRY(4)
ENTRY(5)
ENTRY(6)
ENTRY(7)

static info_handler *const entries[CHAINED_MAX] = {enter_0, enter_1, enter_2, enter_3,
						   enter_4, enter_5, enter_6, enter_7};

static const struct chained_handler *chained_by(int number, const struct sigaction *action)
{
	for (unsigned int i = 0; i < CHAINED_MAX; i++)
		if (action->sa_sigaction == entries[i])
			return &chain_for(number)->handlers[i];
	return NULL;
}

static bool is_ours(int number, const struct sigaction *action)
{
	return action->sa_sigaction == enter_default || action->sa_sigaction == enter_ignoring ||
	       chained_by(number, action);
}

static unsigned int place_for(struct chain *chain, info_handler *function, int flags)
{
	unsigned int index;

	for (index = 0; index < CHAINED_MAX; index++)
		if (chain->handlers[index].function == function &&
		    chain->handlers[index].flags == flags)
			return index;
	do
		index = chain->filled++ % CHAINED_MAX;
	while (index == chain->latest && chain->handlers[index].function);
	chain->handlers[index].function = function;
	chain->handlers[index].flags = flags;
	return index;
}

static info_handler *entry_for(struct chain *chain, info_handler *function, int flags)
{
	unsigned int index = place_for(chain, function, flags);

	chain->latest = index;
	return entries[index];
}

static struct sigaction wrap(int number, struct sigaction action)
{
	if (is_ours(number, &action))
		return action;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		action.sa_sigaction = action.sa_handler == SIG_DFL ? enter_default : enter_ignoring;
		action.sa_flags = FLAGS_WITHOUT_HANDLER;
		return action;
	}
	action.sa_sigaction = entry_for(chain_for(number), action.sa_sigaction,
					(int)(action.sa_flags & OWN_FLAGS));
	action.sa_flags = (int)(action.sa_flags & ~OWN_FLAGS) | SA_SIGINFO;
	return action;
}

static void unwrap(int number, struct sigaction *action)
{
	const struct chained_handler *handler = chained_by(number, action);

	if (handler) {
		action->sa_sigaction = handler->function;
		action->sa_flags = (int)(action->sa_flags & ~OWN_FLAGS) | handler->flags;
	} else if (is_ours(number, action)) {
		action->sa_handler = action->sa_sigaction == enter_default ? SIG_DFL : SIG_IGN;
		action->sa_flags = 0;
	}
}

static void step_in_front(int number)
{
	struct sigaction found;
	struct sigaction replaced;
	struct sigaction wrapped;

	if (NEXT(__sigaction)(number, NULL, &found) || is_ours(number, &found))
		return;
	wrapped = wrap(number, found);
	/* Another thread may have changed it meanwhile. */
	if (!NEXT(__sigaction)(number, &wrapped, &replaced) &&
	    replaced.sa_handler != found.sa_handler) {
		wrapped = wrap(number, replaced);
		NEXT(__sigaction)(number, &wrapped, NULL);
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

void guard_look_again(uint64_t now_ns)
{
	guard_state.looked_ns = now_ns;
	if (!guard_trust_ns)
		guard_state.open = false;
	if (installed)
		install();
}

static void ignore_in_kernel(int number)
{
	struct sigaction found;

	if (!NEXT(__sigaction)(number, NULL, &found) && found.sa_sigaction == enter_ignoring)
		NEXT(__sigaction)(number, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
}

void fault_handler_before_exec(void)
{
	if (!installed)
		return;
	ignore_in_kernel(SIGSEGV);
	ignore_in_kernel(SIGBUS);
}

void fault_handler_after_exec(void)
{
	int error = errno;

	if (installed)
		install();
	errno = error;
}

int fault_handler_change(int number, const struct sigaction *action, struct sigaction *previous)
{
	bool wraps = action && installed;
	struct sigaction wrapped;

	if (wraps)
		wrapped = wrap(number, *action);
	if (NEXT(sigaction)(number, wraps ? &wrapped : action, previous))
		return -1;
	if (previous)
		unwrap(number, previous);
	if (action && !wraps && installed)
		step_in_front(number);
	return 0;
}
