/* SPDX-License-Identifier: BSD-3-Clause */
/* What must leave before the program does. Safe in a signal handler and after vfork(). */
#pragma once

#include "stack/adapter/adapter.h"

void process_before_exit(void);
void process_before_exec(void);
/* After the latter, if the program is still there. Returns `result`, and leaves errno alone. */
long process_goes_on(long result);
struct stilling process_before_bare_fork(uint64_t flags);
/* Follows a fork that runs no handlers, and returns its `result`. */
long process_forked_bare(struct stilling stilling, long result);
