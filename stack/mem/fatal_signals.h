/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A program may die of a signal that it has caused: a fault, a broken pipe, its own timer, an abort
 * inside the C library. So a handler of ours stands in for each default action that ends a process.
 * It flushes, and has the kernel take that action at the place where the signal first came.
 *
 * SIGHUP, SIGINT, SIGQUIT and SIGTERM are left to the kernel, which alone can end a thread that
 * sleeps for a hung file system. All but the first two calls are safe in a handler, and keep errno.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

struct kernel_sigaction {
	sighandler_t handler;
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

/* The program's calls come to our wrappers, which can hide a stand-in from it. */
void fatal_signals_enable(void);
void fatal_signals_start(void (*flush_all)(void));
/* For a new child, which has nothing to flush. */
void fatal_signals_stop(void);

/* After whatever may have given the signal its default action. */
void fatal_signal_stand_in(int number);
/* Until then, the kernel has the program's own action. */
void fatal_signal_step_aside(int number);
/* If the kernel's handler is a stand-in, returns the action that the program is to see; or NULL. */
const struct kernel_sigaction *fatal_signal_true_action(int number, sighandler_t handler);

/* The default action, for a handler of ours. It takes effect as that handler returns. */
void fatal_signal_take(int number, siginfo_t *info, void *context);
/* Before an exit or an exec, which must not overtake another thread's fatal signal. */
void fatal_signals_await(void);

/* Whether the program ignores one that can end it all the same, where no handler sees. */
bool fatal_signals_are_ignored(void);
