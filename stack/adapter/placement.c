/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Moving a queue pair's memory to its lcore's NUMA node. A policy would split the application's
 * heap into a mapping for each queue, and outlive it; so the pages are moved, once. Small queues
 * share a page, which then follows the newest of them.
 */
#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/adapter/placement.h"
#include "stack/base/settings.h"
#include "stack/engine/engines.h"

static void move_to(int node, const void *bytes, size_t length)
{
	uintptr_t page_size = getpagesize();
	uintptr_t first = (uintptr_t)bytes & ~(page_size - 1);
	uintptr_t end = (uintptr_t)bytes + length;
	int status;

	/* A page that was never touched would go to the node of the thread that first posts. */
	madvise((void *)first, end - first, MADV_POPULATE_WRITE);
	for (uintptr_t page = first; page < end; page += page_size)
		numa_move_pages(0, 1, &(void *){(void *)page}, &node, &status, MPOL_MF_MOVE);
}

static void move_near(struct qp *qp, int cpu)
{
	const struct send_queue *sends = &qp->send_queue;
	const struct receive_queue *receives = &qp->receive_queue;
	int node = cpu >= 0 && numa_available() >= 0 && numa_max_node() > 0 ? numa_node_of_cpu(cpu)
									    : -1;

	if (node < 0)
		return;
	move_to(node, qp, sizeof(*qp));
	move_to(node, sends->slots, ((size_t)sends->mask + 1) * sends->stride);
	move_to(node, receives->slots,
		((size_t)receives->mask + 1) * receive_wqe_size(receives->max_sges));
}

unsigned int placement_vectors(void)
{
	const struct settings *settings = settings_get();

	return settings ? MAX(CPU_COUNT(&settings->lcores), 1) : 1;
}

/* Most programs give 0 for every vector, and mean nothing by it. Theirs are dealt out in turn. */
static unsigned int choose_engine(const struct qp *qp)
{
	static atomic_bool vectors_are_chosen;
	static atomic_uint turn;
	const struct cq *cq = qp->created.receive_cq ?: qp->created.send_cq;

	if (cq && cq->attributes.vector)
		vectors_are_chosen = true;
	return cq && vectors_are_chosen ? cq->attributes.vector : turn++;
}

struct engine *place_qp(struct qp *qp)
{
	struct engine *engine = engines_at(choose_engine(qp) % engines_count());

	move_near(qp, engine->cpu);
	return engine;
}
