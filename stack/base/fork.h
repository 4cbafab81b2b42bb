/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The order of the rooms' pthread_atfork() handlers. A room registers them from a constructor of
 * its rank. Before a fork, locks are then taken from the highest rank down, which is the order in
 * which they always nest; in the child, the lowest rank is reset first.
 */
#pragma once

#include <pthread.h>

#define RANK_DESCRIPTORS 110
#define RANK_REACTOR 120
#define RANK_MEMORY 130
#define RANK_NET 140
#define RANK_HOST 150
#define RANK_ENGINES 160
#define RANK_UPLINK 170
#define RANK_ADAPTER 180
#define RANK_CM 190
#define RANK_SDP 200
#define RANK_ABI 210
#define RANK_CALLBACKS 220

#define CONSTRUCTOR(rank) __attribute__((constructor(rank)))
#define DESTRUCTOR(rank) __attribute__((destructor(rank)))

struct fork_handlers {
	void (*before)(void);
	void (*in_parent)(void);
	void (*in_child)(void);
	struct fork_handlers *older;
	struct fork_handlers *newer;
};

void fork_follow(struct fork_handlers *handlers);

/* As pthread_atfork(), which itself is for handlers that count on all other threads being gone. */
#define FOLLOW_FORKS(before, in_parent, in_child)                                                  \
	do {                                                                                       \
		static struct fork_handlers handlers = {before, in_parent, in_child, NULL, NULL};  \
                                                                                                   \
		fork_follow(&handlers);                                                            \
	} while (0)

/* Leaves this process as a child would be, with no adapter. Our own threads must have ended. */
void fork_pretend(void);

/* Holds a mutex over every fork. `reset` is a statement that the child runs before it lets go. */
#define HOLD_OVER_FORK(rank, mutex, reset)                                                         \
	static void lock_for_fork(void)                                                            \
	{                                                                                          \
		pthread_mutex_lock(mutex);                                                         \
	}                                                                                          \
	static void unlock_after_fork(void)                                                        \
	{                                                                                          \
		pthread_mutex_unlock(mutex);                                                       \
	}                                                                                          \
	static void unlock_in_child(void)                                                          \
	{                                                                                          \
		reset;                                                                             \
		unlock_after_fork();                                                               \
	}                                                                                          \
	CONSTRUCTOR(rank) static void follow_forks(void)                                           \
	{                                                                                          \
		FOLLOW_FORKS(lock_for_fork, unlock_after_fork, unlock_in_child);                   \
	}
