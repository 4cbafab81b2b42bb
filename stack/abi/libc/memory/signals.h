/* SPDX-License-Identifier: BSD-3-Clause */
/* rt_sigaction(2), for a program that makes it by syscall(). */
#pragma once

#include <signal.h>
#include <stdint.h>

struct kernel_sigaction {
	sighandler_t handler;
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

/* For SIGSEGV and SIGBUS. Returns as syscall() does. */
long fault_sigaction_syscall(int number, const struct kernel_sigaction *action,
			     struct kernel_sigaction *previous);
