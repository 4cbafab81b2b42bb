/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Our handler for SIGSEGV and SIGBUS. Once installed it stays, in front of whatever action the
 * program chooses then or later, with that action's mask and flags.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

static inline bool is_memory_fault(int number)
{
	return number == SIGSEGV || number == SIGBUS;
}

/* Does nothing after the first time. */
void guard_install(void);

/* sigaction() for those two signals, as the program is to see it. Returns 0, or -1 with errno. */
int fault_handler_change(int number, const struct sigaction *action, struct sigaction *previous);
