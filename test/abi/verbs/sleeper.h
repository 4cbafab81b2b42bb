/* SPDX-License-Identifier: BSD-3-Clause */
/* Two processes whose queue pairs are joined, and who wait for their channels by any route. */
#pragma once

#include "test/abi/verbs/rig.h"

#define PATIENCE_MS 60000
#define THREADS_MAX 3

enum route {
	ROUTE_BLOCKING,
	ROUTE_POLL,
	ROUTE_PPOLL,
	ROUTE_SELECT,
	ROUTE_PSELECT,
	ROUTE_LEVEL,
	ROUTE_EDGE,
	ROUTE_NESTED,
	ROUTE_SET_IN_SET,
	ROUTE_ONE_SHOT,
	ROUTE_UNSEEN,
	ROUTES,
};

struct side {
	struct end end;
	int fd;
	int level_set;
	int edge_set;
	int outer_set;
	int one_shot_set;
	uint64_t random;
	enum route route;
	struct card {
		uint64_t address;
		uint32_t rkey;
		uint32_t qpn;
	} peer;
};

extern struct side sides[THREADS_MAX];
extern pid_t child; /* 0 in the child */
extern int control; /* a socket between the two */

/* Forks. The adapter starts after that, since ThreadSanitizer allows a child no threads otherwise.
 */
void start_both(unsigned int count, uint64_t seed);
void end_both(void);
/* Returns once the other process has called it too. */
void meet(void);

/* Returns 1 once the descriptor is readable. */
int wait_by(const struct side *side, enum route route, int timeout_ms);
/* Returns 0 or the errno. */
int get_event(const struct side *side, bool blocks);
/* It polls only after an event, so a wake-up that is lost stops it for good. */
void expect_message(const struct side *side);
void exchange(struct side *side, unsigned int number);

enum ibv_wc_status write_flag(const struct side *side, uint8_t value);
/* It stands for a program that computes, and makes no call of ours. */
void await_flag(void);
/* The parent warms up and calls `leave`, in which the child's WRITE must land. */
void write_after(void (*leave)(void));
/* The parent calls `run`, while WRITEs that raise no event keep coming. */
void beside_a_stream_of_writes(void (*run)(void));
