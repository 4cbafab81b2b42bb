/* SPDX-License-Identifier: BSD-3-Clause */
/* The parts of the soak: a supervisor (soak.c), its workers (worker.c) and their traffic. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdatomic.h>

#include "test/endurance/census.h"

/* soak_crowd has more workers, each with more connections of its own making, and smaller messages.
 */
#ifndef WORKERS
#define WORKERS 4
#define CALLS 4
#define SLOT_BYTES 32768
#endif

enum phase {
	PHASE_ALONE, /* the first worker talks to itself, and then counts what it holds */
	PHASE_CROWD,
	PHASE_ENDING, /* the others are gone, and it counts again */
};

/* In memory that all of them share. */
struct board {
	_Atomic enum phase phase;
	atomic_uint lives[WORKERS]; /* counts up before each kill */
	atomic_ulong batches[WORKERS];
	atomic_ulong kills;
	atomic_ulong connections;
	atomic_ulong broken; /* connections that ended with their peer's death */
	atomic_uint queue_pairs[WORKERS];
	atomic_ulong operations;
	atomic_ulong bytes;
};

extern struct board *board;

/* With two hosts, even workers are on the first and odd ones on the second. */
extern unsigned int host_count;
extern in_addr_t host_addresses[2];

void worker_run(unsigned int number, uint64_t seed);

/* What each end of a connection tells the other. */
struct introduction {
	uint64_t address;
	uint32_t key;
	uint32_t worker;
	uint32_t life;
};

/* One end's work on a connection. The active end makes requests, and each end checks its part. */
struct traffic;

void traffic_prepare(void);
/* Gives the ID a queue pair, and fills in the memory of `ours`. */
struct traffic *traffic_open(struct rdma_cm_id *id, bool active, struct introduction *ours);
void traffic_close(struct traffic *traffic);
bool traffic_is_idle(const struct traffic *traffic);
void traffic_post_batch(struct traffic *traffic, const struct introduction *peer, uint64_t *dice);
/* Checks every byte that has come. Returns the status of the first failure, if there was one. */
enum ibv_wc_status traffic_check(struct traffic *traffic);
