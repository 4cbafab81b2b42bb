/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Who answers for an inline engine's links and deadlines. Any thread may run the engine, but one
 * must be sure to, and this always holds:
 *
 *	the doorbells are armed and the background thread hears them, or it will wake by itself.
 *
 * It hears the links through an epoll set, the gate, which a thread of the program closes as it
 * takes a lease. The alarm then rings no later than the lease ends. A thread that goes on pushes
 * both ahead, so the alarm rings only when the program has left: for its own code, a signal handler
 * or a jump. test/engine/custody.pml is a model of this.
 *
 * All calls need the engine held, unless they say otherwise.
 */
#pragma once

#include <sys/types.h>

#include "stack/base/link.h"
#include "stack/engine/policy.h"

struct engine;

enum keeper {
	KEEPER_POLLERS, /* the background thread checks on them. A pinned engine stays so */
	KEEPER_BACKGROUND,
	KEEPER_WAITER,	/* the tenant, inside a wait */
	KEEPER_PROGRAM, /* the tenant, from one wait or yield to the next */
};

struct custody {
	_Atomic enum keeper keeper;
	_Atomic enum doorbell armed; /* what the keeper sleeps on; or none while it is awake */
	_Atomic pid_t tenant;	     /* the thread that last took a lease */
	_Atomic uint64_t lease_end_ns;
	uint32_t ack_hold_ns; /* the tenant's */
	struct bet between_waits;
	uint32_t kept_in_a_row;

	/* Threads that are in a wait. */
	atomic_uint spinners;
	atomic_uint sleepers; /* but for those that wait only for rdma_cm */

	int alarm_fd;
	uint64_t alarm_ns; /* or NEVER; it has rung if this has passed */
	int gate_fd;
	bool gate_is_open;
	unsigned int ports_in_gate;
};

/* Before the engine runs. Returns 0 or -errno. */
int custody_open(struct engine *engine);

/*
 * For the calling thread, which has just run the engine and stays awake. Returns true about twice
 * in a short lease, when the caller should answer the doorbells: it hears of no ended link
 * otherwise.
 */
bool custody_take_lease(struct engine *engine, enum keeper keeper, bool busy);
/* Without the engine. `fd` is one link's descriptor, or the set of them all. */
void custody_answer(struct engine *engine, int fd);
/* Whether a thread should keep the engine until its next wait or yield. */
bool custody_may_keep(struct engine *engine);
/*
 * Takes a lease and arms the doorbells, for a thread that will sleep on the links. Returns the most
 * that it may sleep, which is 0 if the engine has just had work.
 */
uint64_t custody_sleep_on_links(struct engine *engine, bool busy);
/* Leaves the engine to the background thread, without waking that if it can be helped. */
void custody_hand_over(struct engine *engine);
/* A post, a round or the arming of a queue may have changed what a sleeping keeper must hear. */
void custody_review(struct engine *engine);

/* For the background thread. */

/* Looks after the deadlines of a tenant whose lease runs, and sets the alarm again. */
void custody_stand_by(struct engine *engine);
void custody_take_back(struct engine *engine);
/* Before it sleeps on the gate. Returns false if the engine has work. */
bool custody_arm_for_background(struct engine *engine);
/* In an epoll set, a port's socket takes a lock for every frame: a tenth of af_xdp's time. */
void custody_drop_ports(struct engine *engine);

/* These two need no lock. */
static inline bool custody_is_leased(const struct custody *custody)
{
	return load_relaxed(&custody->keeper) >= KEEPER_WAITER;
}

/* If not, it is awake or soon will be, and the engine's clock is fresh. */
static inline bool custody_keeper_sleeps(const struct custody *custody)
{
	return load_relaxed(&custody->armed) != DOORBELL_NONE;
}
