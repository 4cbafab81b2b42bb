/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/pool.h"

#include <errno.h>
#include <numa.h>
#include <rte_eal.h>
#include <rte_malloc.h>
#include <sys/mman.h>

#include "stack/base/compiler.h"

#define HUGE_PAGE ((size_t)2 << 20)

static int stack_create(struct rte_mempool *pool)
{
	pool->pool_data =
		rte_zmalloc_socket(NULL, sizeof(struct pool_stack) + pool->size * sizeof(void *),
				   CACHE_LINE, pool->socket_id);
	return pool->pool_data ? 0 : -ENOMEM;
}

static void stack_free(struct rte_mempool *pool)
{
	rte_free(pool->pool_data);
}

static int stack_push(struct rte_mempool *pool, void *const *buffers, unsigned int count)
{
	struct pool_stack *stack = pool->pool_data;
	unsigned int top = stack->count;

	if (likely(count == 1))
		stack->buffers[top] = *buffers;
	else
		memcpy(&stack->buffers[top], buffers, count * sizeof(*buffers));
	stack->count = top + count;
	return 0;
}

static int stack_pop(struct rte_mempool *pool, void **buffers, unsigned int count)
{
	struct pool_stack *stack = pool->pool_data;

	if (unlikely(count > stack->count))
		return -ENOBUFS;
	stack->count -= count;
	if (likely(count == 1))
		*buffers = stack->buffers[stack->count];
	else
		memcpy(buffers, &stack->buffers[stack->count], count * sizeof(*buffers));
	return 0;
}

static unsigned int stack_count(const struct rte_mempool *pool)
{
	return ((const struct pool_stack *)pool->pool_data)->count;
}

static const struct rte_mempool_ops stack_ops = {
	.name = "uroce_stack",
	.alloc = stack_create,
	.free = stack_free,
	.enqueue = stack_push,
	.dequeue = stack_pop,
	.get_count = stack_count,
};

__attribute__((constructor)) static void register_stack(void)
{
	rte_mempool_register_ops(&stack_ops);
}

static void unmap(struct rte_mempool_memhdr *chunk, void *mapping)
{
	munmap(mapping, chunk->len + HUGE_PAGE);
}

/* Unlike the EAL's heap, this memory can have transparent hugepages, and a fork leaves it be. */
static int populate_plainly(struct rte_mempool *pool, unsigned int buffer_size, int numa_node)
{
	size_t length = align_up((size_t)pool->size * buffer_size, HUGE_PAGE);
	char *mapping = mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *start = RTE_PTR_ALIGN_CEIL(mapping, HUGE_PAGE);

	if (mapping == MAP_FAILED)
		return -ENOMEM;
	madvise(start, length, MADV_HUGEPAGE);
	madvise(start, length, MADV_DONTFORK);
	if (numa_node >= 0)
		numa_tonode_memory(start, length, numa_node);
	return rte_mempool_populate_iova(pool, start, (uintptr_t)start, length, unmap, mapping);
}

struct rte_mempool *pool_create(unsigned int queue, unsigned int count, unsigned int buffer_size,
				int numa_node, bool from_heap)
{
	bool huge = from_heap && rte_eal_has_hugepages();
	unsigned int flags = huge ? 0 : RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG;
	unsigned int element_size = buffer_size - rte_mempool_calc_obj_size(0, flags, NULL);
	char name[RTE_MEMPOOL_NAMESIZE];
	struct rte_mempool *pool;

	snprintf(name, sizeof(name), "uroce%u", queue);
	pool = rte_mempool_create_empty(name, count, element_size, 0,
					sizeof(struct rte_pktmbuf_pool_private),
					huge ? numa_node : SOCKET_ID_ANY, flags);
	if (!pool)
		return NULL;
	rte_mempool_set_ops_byname(pool, stack_ops.name, NULL);
	rte_pktmbuf_pool_init(pool, NULL);
	if ((from_heap ? rte_mempool_populate_default(pool)
		       : populate_plainly(pool, buffer_size, numa_node)) < (int)count) {
		rte_mempool_free(pool);
		return NULL;
	}
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	return pool;
}
