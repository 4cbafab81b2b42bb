/* SPDX-License-Identifier: BSD-3-Clause */
/* Two RC queue pairs of this process, connected through the running adapter. */
#pragma once

#include "stack/adapter/adapter.h"

#define PAIR_DEPTH 32
#define PAIR_MEMORY 65536

struct pair {
	struct pd *pd;
	struct cq *cq; /* for everything that either completes */
	struct qp *qps[2];
	struct region *region;
	uint8_t memory[2][PAIR_MEMORY];
};

/* Asks for two pinned engines, or for one if the process has only one CPU. */
void use_lcores(void);
/* Whether that took effect, which nothing else that a test sees would show. */
bool engines_are_pinned(void);

/* These do not assert, so that threads and children can use them. */
struct pair *pair_open(void);
void pair_close(struct pair *pair);
/* From the first memory to the second. */
int pair_write(struct pair *pair, uint32_t length, uint32_t rkey);
/* The status of the next completion, or -1 after twenty seconds. */
int pair_wait(struct pair *pair);

uint64_t adapter_counter(enum counter counter);
