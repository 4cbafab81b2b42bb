/* SPDX-License-Identifier: BSD-3-Clause */
/* Two exchanges on a simulated link, with simulated time and users who follow a script. */
#pragma once

#include "stack/cm/connection.h"

#define SERVICE 0x01061d2f
#define ENDS_MAX 256
#define FLIGHTS_MAX 4096

enum fault {
	FAULT_NONE,
	FAULT_LOSE,
	FAULT_DOUBLE,
	FAULT_DELAY,	  /* past several retries */
	FAULT_DELAY_LONG, /* past time-wait */
	FAULT_ECHO,	  /* on time, and again past time-wait */
	FAULTS,
};

enum action {
	DO_NOTHING,
	DO_AGREE, /* accept a request, or establish after a reply */
	DO_REJECT,
	DO_DISCONNECT,
	DO_ABANDON,
};

/* What a user does after each event, and how long it thinks first. */
struct script {
	enum action on_offer;
	enum action on_established;
	uint64_t thinking_ns;
};

struct end {
	struct side *side;
	struct cm_connection *connection; /* NULL once abandoned */
	struct script script;
	enum action next;
	uint64_t due_ns;
	unsigned int events; /* a bit for each type */
	int status;	     /* the last that was not 0 */
	struct cm_parameters offer;
	unsigned int lifelines_heard;
};

struct side {
	struct exchange exchange;
	struct counters counters;
	union ibv_gid address;
	enum ibv_mtu mtu;
	bool listens;
	bool stopped;	      /* it serves no timer, and its datagrams wait */
	struct script script; /* for the requests that it takes */
	struct end ends[ENDS_MAX];
	unsigned int end_count;
};

struct flight {
	uint64_t due_ns;
	struct way way;
	uint8_t mad[MAD_LENGTH];
};

struct fabric {
	struct side client;
	struct side server;
	uint64_t now_ns;
	uint64_t random;
	enum fault (*fault)(unsigned int message_number);
	unsigned int sent;
	struct cm_message last_sent;
	struct way last_way;
	struct flight flights[FLIGHTS_MAX];
	unsigned int flight_count;
};

extern struct fabric fabric;

void fabric_start(uint64_t seed);

/* Makes a connection of the client's that is ready for end_connect(). */
struct end *end_prepare(enum ibv_qp_type type, struct script script);
void end_connect(struct end *end, uint32_t qpn);
void end_do(struct end *end, enum action action);

/* Runs until nothing is left to happen, or for `duration_ns`. */
void fabric_run(uint64_t duration_ns);

/* Checks that the sides agree, abandons everything, and checks that nothing is left. */
void fabric_finish(void);

static inline bool end_saw(const struct end *end, enum cm_event_type type)
{
	return end->events & 1U << type;
}

static inline uint64_t side_counted(const struct side *side, enum counter counter)
{
	return side->counters.value[counter];
}
