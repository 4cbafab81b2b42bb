/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Code that makes its own system calls may end the process with no flush, or displace our fault
 * handler. If the program has any, the engines do without what would count on seeing that.
 */
#pragma once

/* As the adapter starts, once it has its engines and its uplink. */
void foresight_start(void);
/* Before dlopen(). The new code is taken to have such calls, until it has been searched. */
void foresight_expect_library(void);
/* fatal_signals_are_ignored() has become true. It is safe in a handler. */
void foresight_expect_unseen_end(void);
/* For good, since the program can set a signal's action past the wrappers by other means. */
void foresight_expect_unseen_signal_changes(void);
