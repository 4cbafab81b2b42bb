/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A queue's mbufs. DPDK's mempool caches belong to EAL lcores, but any thread may hold an engine.
 * So each queue has a mempool to itself, kept as a plain stack: no atomic operation, and the
 * buffer that was freed last, and is still in the cache, is the next to be used.
 */
#pragma once

#include <rte_mbuf.h>

struct pool_stack {
	unsigned int count;
	void *buffers[];
};

/* The stack is not empty. */
static inline struct rte_mbuf *pool_take(struct pool_stack *stack)
{
	struct rte_mbuf *buffer = stack->buffers[--stack->count];

	rte_pktmbuf_reset(buffer);
	return buffer;
}

/*
 * Readies a free mbuf of ours for one segment, but for its lengths, and returns its data. DPDK
 * keeps a free one's chain and count of references reset, and no driver reads the rest without a
 * flag.
 */
static inline uint8_t *pool_reuse(struct rte_mbuf *buffer)
{
	buffer->data_off = RTE_PKTMBUF_HEADROOM;
	buffer->ol_flags = 0;
	return (uint8_t *)buffer->buf_addr + RTE_PKTMBUF_HEADROOM;
}

/*
 * `buffer_size` counts all of an element, with its headers. Only the EAL's own heap is within a
 * NIC's reach. Returns NULL when memory runs out.
 */
struct rte_mempool *pool_create(unsigned int queue, unsigned int count, unsigned int buffer_size,
				int numa_node, bool from_heap);
