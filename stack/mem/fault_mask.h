/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The kernel kills a thread that faults with SIGSEGV or SIGBUS blocked. So a thread's first guarded
 * access unblocks them, and they stay so until the program could notice: whatever reads, changes or
 * passes on the thread's signal mask calls fault_mask_restore() first. All are safe in a handler.
 */
#pragma once

#include <signal.h>
#include <ucontext.h>

#include "stack/base/compiler.h"

/* For what runs in a signal handler ahead of a sanitizer's own, or is left by a jump. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread")))

typedef void info_handler(int number, siginfo_t *info, void *context);

/* Signals that were sent while the program blocked them, set aside for the length of one access. */
struct fault_hold {
	uint16_t held;
	siginfo_t signals[2];
};

/* Sets of signals are the low bits of the kernel's mask. */
struct guard_state {
	void *resume[5];
	struct fault_hold *hold;
	uint64_t looked_ns; /* see guard_before_frames() */
	uint16_t unblocked; /* what the program has blocked, and the kernel no longer does */
	bool active;	    /* a fault jumps to `resume` */
	bool has_blocked;   /* the program has blocked a fault in this thread, at some time */
	bool switches;	    /* see fault_mask_expect_switches() */
	bool open;	    /* a fault is known to reach our handler */
};

extern THREAD_LOCAL struct guard_state guard_state;

/* Around an access, if the thread is not `open`. It then is, unless such a signal is pending. */
void fault_mask_open(struct fault_hold *hold);
void fault_mask_close(struct fault_hold *hold);

/* Makes the kernel's mask for this thread the program's again. */
void fault_mask_restore(void);

/*
 * The thread switches contexts. One that returns takes the mask of its `uc_link` by no call of the
 * program's, so if any of them may block faults, the thread stays open for one access at a time.
 */
void fault_mask_expect_switches(void);

/* For our handler. If the program blocks the signal, does as the kernel would, and returns true. */
bool fault_mask_withholds(const siginfo_t *info, ucontext_t *context);

/* Calls a handler of the program's. It has a mask of its own, which the kernel takes back. */
void fault_mask_run_handler(info_handler *handler, int number, siginfo_t *info, void *context);
