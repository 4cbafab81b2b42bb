/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/adapter/pair.h"

#include <stdio.h>
#include <stdlib.h>

#include "stack/base/clock.h"
#include "stack/engine/engines.h"
#include "test/lab/masks.h"

void use_lcores(void)
{
	char list[32] = "";
	cpu_set_t cpus;
	int named = 0;

	sched_getaffinity(0, sizeof(cpus), &cpus);
	for (int cpu = 0; cpu < CPU_SETSIZE && named < 2; cpu++)
		if (CPU_ISSET(cpu, &cpus))
			snprintf(list + strlen(list), sizeof(list) / 2, named++ ? ",%d" : "%d",
				 cpu);
	setenv("UROCE_LCORES", list, true);
}

bool engines_are_pinned(void)
{
	return engines_count() && !inline_engine;
}

static int connect_to(struct qp *qp, uint32_t qpn)
{
	struct ibv_qp_attr attributes = {
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = qpn,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.max_rd_atomic = LIMIT_READS,
		.max_dest_rd_atomic = LIMIT_READS,
		.ah_attr.port_num = 1,
		.port_num = 1,
		.timeout = 18,
		.retry_cnt = 7,
	};
	int error = 0;

	while (!error && ++attributes.qp_state <= IBV_QPS_RTS)
		error = qp_modify(qp, &attributes, mask_to_reach(IBV_QPT_RC, attributes.qp_state));
	return error;
}

static int make_objects(struct pair *pair)
{
	struct cq_attributes cq = {.depth = 4 * PAIR_DEPTH};
	struct qp_attributes qp = {.type = IBV_QPT_RC,
				   .capacity = {PAIR_DEPTH, PAIR_DEPTH, 2, 2, 0}};
	struct region_layout layout = {
		.address = pair->memory,
		.length = sizeof(pair->memory),
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
	};

	if (pd_create(&pair->pd) || cq_create(&cq, &pair->cq) ||
	    region_create(pair->pd, &layout, &pair->region))
		return -1;
	qp.pd = pair->pd;
	qp.send_cq = qp.receive_cq = pair->cq;
	return qp_create(&qp, &pair->qps[0]) || qp_create(&qp, &pair->qps[1]);
}

struct pair *pair_open(void)
{
	struct pair *pair = calloc(1, sizeof(*pair));

	if (!pair || make_objects(pair) || connect_to(pair->qps[0], qp_number(pair->qps[1])) ||
	    connect_to(pair->qps[1], qp_number(pair->qps[0])))
		abort();
	return pair;
}

void pair_close(struct pair *pair)
{
	if (qp_destroy(pair->qps[0]) || qp_destroy(pair->qps[1]) || cq_destroy(pair->cq) ||
	    region_destroy(pair->region) || pd_destroy(pair->pd))
		abort();
	free(pair);
}

int pair_write(struct pair *pair, uint32_t length, uint32_t rkey)
{
	struct ibv_sge sge = {0, length, pair->region->key};
	struct ibv_send_wr request = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {PAIR_MEMORY, rkey},
	};
	struct ibv_send_wr *bad;

	return qp_post_send(pair->qps[0], &request, &bad);
}

int pair_wait(struct pair *pair)
{
	uint64_t give_up_ns = clock_now_ns() + 20 * SECOND;
	struct ibv_wc completion;

	while (clock_now_ns() < give_up_ns)
		if (cq_poll(pair->cq, 1, &completion, NULL) == 1)
			return (int)completion.status;
	return -1;
}

uint64_t adapter_counter(enum counter counter)
{
	uint64_t totals[COUNTERS];

	engines_read_counters(totals);
	return totals[counter];
}
