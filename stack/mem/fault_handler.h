/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Our handler for SIGSEGV and SIGBUS. Once installed it stays, in front of whatever action the
 * program chooses then or later, with that action's mask and flags.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "stack/base/clock.h"
#include "stack/mem/fault_mask.h"

/* No header declares it. A library that takes over the usual name may refuse to be replaced. */
__typeof__(sigaction) __sigaction;

static inline bool is_memory_fault(int number)
{
	return number == SIGSEGV || number == SIGBUS;
}

/* Does nothing after the first time. */
void guard_install(void);

/*
 * An action may be set past the wrappers, so a thread that takes frames asks the kernel again this
 * often. With 0, for a program that is known to have the means, it asks for each burst, and for its
 * mask too.
 */
#define GUARD_TRUST_NS (100 * MILLISECOND)

extern _Atomic uint64_t guard_trust_ns;

COLD void guard_look_again(uint64_t now_ns);

static ALWAYS_INLINE void guard_before_frames(uint64_t now_ns)
{
	if (unlikely(now_ns - guard_state.looked_ns >= load_relaxed(&guard_trust_ns)))
		guard_look_again(now_ns);
}

/* An exec keeps SIG_IGN, but not the handler that stands for it. The second is for one that fails.
 */
void fault_handler_before_exec(void);
void fault_handler_after_exec(void);

/* sigaction() for those two signals, as the program is to see it. Returns 0, or -1 with errno. */
int fault_handler_change(int number, const struct sigaction *action, struct sigaction *previous);
