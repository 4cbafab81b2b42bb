/* SPDX-License-Identifier: BSD-3-Clause */
/* Which engine a new queue pair goes to, and where its memory lies. */
#pragma once

struct engine;
struct qp;

/* The completion vectors: one for each lcore, and at least one. */
unsigned int placement_vectors(void);

/* Picks the engine, and moves the queue pair and its queues to that one's NUMA node. */
struct engine *place_qp(struct qp *qp);
