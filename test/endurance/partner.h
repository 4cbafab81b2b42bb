/* SPDX-License-Identifier: BSD-3-Clause */
/* Two processes of a stock verbs program, with an RC connection and a socket between them. */
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include "test/endurance/census.h"

#define QUEUE_DEPTH 4096
#define NO_COMPLETION (-1)

struct card {
	union ibv_gid gid;
	uint64_t address;
	uint32_t qpn;
	uint32_t key;
};

struct side {
	int socket;
	pid_t child; /* 0 in the child */
	int gid_index;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct card peer;
	_Atomic uint64_t memory[2];
};

/* Moves this process to a host, given as the path of its network namespace. */
void enter_host(const char *host);
/* Forks. The child goes to `host`, and dies with its parent. */
void side_fork(struct side *side, const char *host);
/* Both call these three: a queue pair in INIT and the other's card; RTS, or an errno; a barrier. */
void side_open(struct side *side);
int side_connect(struct side *side);
void side_meet(const struct side *side);
/* After side_open(): a UD queue pair in RTS, on the same completion queue. */
struct ibv_qp *side_open_datagram_qp(const struct side *side);

/* 8 signalled bytes, from memory[0] to a receive or to memory[1]. */
void side_post(struct side *side, enum ibv_wr_opcode opcode);
void side_post_receives(struct side *side, unsigned int count);
/* Returns the status of the next completion of that kind, or of any error; or NO_COMPLETION. */
int side_await(struct side *side, bool receive, double seconds);
