/* SPDX-License-Identifier: BSD-3-Clause */
/* rt_sigaction(2), for a program that makes it by syscall(). */
#pragma once

#include "stack/mem/fatal_signals.h"

/* Returns as syscall() does. */
long sigaction_syscall(int number, const struct kernel_sigaction *action,
		       struct kernel_sigaction *previous);
