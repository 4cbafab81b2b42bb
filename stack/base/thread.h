/* SPDX-License-Identifier: BSD-3-Clause */
/* The stack's own threads. */
#pragma once

#include <unistd.h>

#include "stack/base/compiler.h"

#define THREAD_NAME_PREFIX "uroce-"
#define THREAD_NAME_SIZE 16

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
/* The same, and returns once the thread has gone. */
int thread_run(const char *name, void (*run)(void *argument), void *argument);
/* Waits until a thread has stored its ID, and the kernel has let go of it: later than a join. */
void thread_await_end(const _Atomic pid_t *thread);
/* The caller is about to run the program's code. */
void thread_disown(void);

/* Whether the caller was started by thread_start(). */
bool thread_is_ours(void);

extern THREAD_LOCAL pid_t cached_thread_id;

static inline pid_t thread_id(void)
{
	return likely(cached_thread_id) ? cached_thread_id : (cached_thread_id = gettid());
}

/* Of a thread of this process: its name, and its state as ps(1) gives it; or 0 without /proc. */
char thread_state(pid_t thread, char name[static THREAD_NAME_SIZE]);
/* Whether it names one of DPDK's control threads. */
bool thread_name_is_dpdks(const char *name);
