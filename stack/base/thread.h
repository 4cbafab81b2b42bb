/* SPDX-License-Identifier: BSD-3-Clause */
/* The stack's own threads. */
#pragma once

#include <stdbool.h>

#define THREAD_NAME_PREFIX "uroce-"

enum thread_kind {
	THREAD_SLEEPS, /* see priority.h */
	THREAD_SPINS,  /* it keeps its maker's scheduling, and picks its own CPU */
};

/*
 * Starts a detached thread that takes none of the application's signals, and that does not keep the
 * process alive. `name` begins with THREAD_NAME_PREFIX. Returns 0 or -errno.
 */
int thread_start(const char *name, enum thread_kind kind, void (*run)(void *argument),
		 void *argument);
/* The caller is about to run the program's code. */
void thread_disown(void);

/* Whether the caller was started by thread_start(). */
bool thread_is_ours(void);
