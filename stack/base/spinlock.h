/* SPDX-License-Identifier: BSD-3-Clause */
/* A lock for short holds. A waiter yields, since the holder may need the same core. */
#pragma once

#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "stack/base/compiler.h"

/* A yield gives the core to no thread of lower priority, but a sleep does. It cannot be cancelled.
 */
static inline void let_any_thread_run(void)
{
	int saved_errno = errno;

	syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 20000}, NULL);
	errno = saved_errno;
}

/* One step of waiting for another thread, after `steps` earlier ones. */
static inline void wait_a_moment(unsigned int steps)
{
	if (steps < 256)
		cpu_relax();
	else if (steps < 256 + 64)
		sched_yield();
	else
		let_any_thread_run();
}

struct spinlock {
	_Atomic uint8_t held; /* `fork_generation` at the time; or 0 */
};

/* Never 0. A child has another, so it can tell a lock whose holder was left behind. */
extern uint8_t fork_generation;

static inline bool spin_trylock(struct spinlock *lock)
{
	/* Pairs with the release in spin_unlock(). */
	return !load_relaxed(&lock->held) &&
	       !atomic_exchange_explicit(&lock->held, fork_generation, memory_order_acquire);
}

/* Out of line, so that its loop costs the callers no registers. */
static COLD UNUSED void spin_wait(struct spinlock *lock)
{
	for (unsigned int steps = 0;
	     load_relaxed(&lock->held) == fork_generation ||
	     atomic_exchange(&lock->held, fork_generation) == fork_generation;
	     steps++)
		wait_a_moment(steps);
}

static inline void spin_lock(struct spinlock *lock)
{
	if (unlikely(!spin_trylock(lock)))
		spin_wait(lock);
}

static inline void spin_unlock(struct spinlock *lock)
{
	store_release(&lock->held, 0);
}
