/* SPDX-License-Identifier: BSD-3-Clause */
/* The program by which the kernel picks a packet socket's RoCE frames. The DPDK module has it too.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BLOCK_SET_SIZE 4096

/* Blocks of QPNs, which are their upper 12 bits. */
struct block_set {
	uint8_t bits[BLOCK_SET_SIZE / 8];
};

static inline bool block_set_has(const struct block_set *set, uint32_t block)
{
	return set->bits[block % BLOCK_SET_SIZE / 8] >> block % 8 & 1;
}

static inline void block_set_add(struct block_set *set, uint32_t block)
{
	set->bits[block % BLOCK_SET_SIZE / 8] |= 1U << block % 8;
}

static inline struct block_set block_set_others(struct block_set set)
{
	for (unsigned int i = 0; i < sizeof(set.bits); i++)
		set.bits[i] = ~set.bits[i];
	return set;
}

/*
 * Makes a packet socket take only the RoCE that arrives for these blocks. A CM message counts for
 * the block in its receiver's ID; one that has none, or a runt, for block 0. Returns 0, or -errno
 * and leaves the former filter.
 */
int roce_filter_attach(int fd, const struct block_set *blocks);
