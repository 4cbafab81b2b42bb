/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Many hosts of the shipped transport, with many queue pairs each, in simulated time. A host can be
 * slow, stall and die, and its clock can lag. Payloads are of no interest here: see sim.h for
 * those.
 */
#pragma once

#include "stack/transport/qp.h"

#define CROWD_HOSTS_MAX 8
#define CROWD_MTU 256
#define CROWD_STEP_NS (10 * MICROSECOND)
#define CROWD_TIMEOUT_NS (UINT64_C(4096) << 14)
#define CROWD_QUEUE_FRAMES 256

enum crowd_link {
	CROWD_PORTS, /* each host has one, and what overflows its queue is lost */
	CROWD_RINGS, /* as on the default link: one for each two hosts, which pushes back */
};

struct crowd_options {
	enum crowd_link link;
	unsigned int hosts;
	double loss; /* on ports */
	uint32_t ack_hold_ns;
	uint8_t retry_count;
	uint64_t seed;
	uint32_t first_psn;
};

struct crowd_queue;

struct crowd_host {
	/* A test sets these. */
	unsigned int speed;	   /* the frames that it reads from each queue in a step */
	uint64_t stalled_until_ns; /* NEVER for a process that is stopped for good */
	bool dead;
	unsigned int clock_lag; /* it reads the clock at one step in this many */

	struct crowd *crowd;
	struct transport transport;
	struct crowd_queue *outgoing[CROWD_HOSTS_MAX];
	unsigned int steps;
};

/* A connection, whose first end sends `remaining` more messages one after another. */
struct flow {
	struct qp *ends[2];
	enum ibv_wr_opcode opcode;
	uint32_t length;
	uint32_t remaining;
	uint32_t done;
	enum ibv_wc_status status;
	uint64_t posted_ns;
	uint64_t ended_ns;
	uint64_t longest_ns; /* of its messages */
};

struct crowd {
	struct crowd_options options;
	uint64_t now_ns;
	uint64_t random;
	uint64_t overflows;
	unsigned int flow_count;
	unsigned int running; /* flows with a message on the way */
	struct flow *flows;
	struct crowd_host hosts[CROWD_HOSTS_MAX];
	struct pd pd;
	struct region *region;
	struct cq *cq;
};

struct crowd *crowd_open(struct crowd_options options);
void crowd_close(struct crowd *crowd);
/* The flows of one host share a block of QPNs, unless `process` differs. */
struct flow *crowd_connect(struct crowd *crowd, unsigned int from, unsigned int to,
			   unsigned int process);
/* RDMA WRITEs or READs. */
void flow_start(struct crowd *crowd, struct flow *flow, enum ibv_wr_opcode opcode, uint32_t length,
		uint32_t messages);
/* Resets one end, as if it had been destroyed. */
void flow_reset_end(struct flow *flow, unsigned int end);
/* Makes both ends anew, with the QPN and the first PSN that they had. */
void flow_reconnect(struct crowd *crowd, struct flow *flow);
/* Resets the first end alone, and connects it again with that PSN. */
void flow_reconnect_requester(struct crowd *crowd, struct flow *flow);
struct crowd_host *flow_host(const struct flow *flow, unsigned int end);

/* Runs every host once, and moves the time on to the next event, but not past `until_ns`. */
void crowd_step(struct crowd *crowd, uint64_t until_ns);
void crowd_run_for(struct crowd *crowd, uint64_t duration_ns);
/* Asserts that the flow, or with NULL every flow, ends within the limit. */
void crowd_finish(struct crowd *crowd, const struct flow *flow, uint64_t limit_ns);
uint64_t crowd_counter(const struct crowd *crowd, enum counter counter);
