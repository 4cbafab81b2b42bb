/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The program's signal handlers, kept out of the stack. A handler may take long, call the stack,
 * exit, or jump away and never return, so none runs while its thread has an engine, is in a socket
 * call, or under --sdp is in the allocator. A signal that arrives during such a hold is blocked and
 * sent again, and its handler runs when the outermost hold ends. All of this concerns the calling
 * thread.
 */
#pragma once

#include <signal.h>

#include "stack/base/clock.h"
#include "stack/base/compiler.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
/* An instruction can cause these, and the kernel then kills a thread that has them blocked. */
#define FAULT_SIGNALS                                                                              \
	(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGILL) |      \
	 SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS))
/* These can end a program that ignores them. */
#define FORCED_SIGNALS (FAULT_SIGNALS | SIGNAL_BIT(SIGABRT))
/* Their default action neither stops nor ends it. */
#define HARMLESS_SIGNALS                                                                           \
	(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))

/* See signals_postpone(). A socket call can be slow, and its handler is likelier to make another.
 */
#define ENGINE_PATIENCE (40 * MILLISECOND)
#define SOCKET_CALL_PATIENCE SECOND

/* A handler that returns leaves `depth` as it found it, so the count need not be atomic. */
struct signal_holds {
	unsigned int depth;
	bool unsettled; /* the outermost release has work to do */
};

extern THREAD_LOCAL struct signal_holds signal_holds;

COLD void signals_settle(void);

static ALWAYS_INLINE void signals_hold(void)
{
	signal_holds.depth++;
	atomic_signal_fence(memory_order_seq_cst);
}

/* It may run handlers, and so not return. It leaves errno alone. */
static ALWAYS_INLINE void signals_release(void)
{
	atomic_signal_fence(memory_order_seq_cst);
	signal_holds.depth--;
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(signal_holds.unsettled))
		signals_settle();
}

static inline bool signals_are_held(void)
{
	return signal_holds.depth;
}

/* Whether a release would run handlers now. */
static inline bool signals_are_due(void)
{
	atomic_signal_fence(memory_order_seq_cst);
	return signal_holds.unsettled && signal_holds.depth == 1;
}

/*
 * For `entry`, which the kernel calls with SA_SIGINFO in place of the program's handlers. Returns
 * true if the handler must not run now: `entry` is then called again for the same signal.
 *
 * A collector stops each thread with pthread_kill(), and waits for all. One that holds signals may
 * need a lock of one that has stopped, so such a handler runs after all once the thread has been
 * stuck for `patience_ns`.
 */
bool signals_postpone(void (*entry)(int number, siginfo_t *info, void *context), int number,
		      siginfo_t *info, void *context, uint64_t patience_ns);

/* The rest are for use during a hold. */

bool signals_arrived(void);
/* Whether all that arrived have SA_RESTART. */
bool signals_allow_restart(void);

/* Names an eventfd that an arrival writes, or -1. A thread that sleeps on it is not stuck. */
void signals_wake_through(int fd);

/* As in ppoll(), a signal that only this mask admits stays pending, unless the call gives EINTR. */
void signals_mask_until_release(const sigset_t *mask);
/* The call gives EINTR, so handlers run under that mask before the old one returns. */
void signals_note_interruption(void);
