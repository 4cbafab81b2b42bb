/* SPDX-License-Identifier: BSD-3-Clause */
/* Marks, CNPs and rates, and an incast. */
#include <criterion/criterion.h>

#include "bench/fabric/incast.h"
#include "test/sim/sim.h"

static const struct packet cnp = {.opcode = OPCODE_CNP, .payload_length = CNP_RESERVED_LENGTH};

static double gigabits(const struct sim_node *node)
{
	return node->qp->dcqcn.rate * 8;
}

/* Returns the Gb/s of a transfer of the whole memory. */
static double time_transfer(struct sim *sim, enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = sim_sge(&sim->a, 0, SIM_MEMORY);
	uint64_t start_ns = sim->now_ns;

	sim_post(&sim->a, sim_request(sim, opcode, &sge));
	while (cq_looks_empty(sim->a.send_cq))
		cr_assert(sim_step(sim));
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	return 8.0 * SIM_MEMORY / (double)(sim->now_ns - start_ns);
}

static void check_marks_slow_the_source(enum ibv_qp_type type, enum ibv_wr_opcode opcode, bool ipv6)
{
	struct sim *sim = sim_open((struct sim_options){
		.faults = {.enabled = true, .ecn = 1}, .type = type, .ipv6 = ipv6});
	const struct sim_node *source = opcode == IBV_WR_RDMA_READ ? &sim->b : &sim->a;
	const struct sim_node *sink = opcode == IBV_WR_RDMA_READ ? &sim->a : &sim->b;
	uint64_t cnps;

	cr_assert_lt(time_transfer(sim, opcode), 50);
	sim_run(sim);
	cnps = sim_counter(sink, COUNTER_CNP_SENT);
	cr_assert(cnps > 1 && cnps <= 1 + sim->now_ns / (50 * MICROSECOND));
	cr_assert_eq(sim_counter(source, COUNTER_CNP_HANDLED), cnps);
	cr_assert_geq(sim_counter(sink, COUNTER_ECN_MARKED), SIM_MEMORY / sink->qp->mtu);
	cr_assert_geq(sim_counter(source, COUNTER_FAULT_MARKED), SIM_MEMORY / sink->qp->mtu);
	/* The ACKs are marked too, but only a READ's requests draw a CNP the other way. */
	cr_assert_eq(!sim_counter(source, COUNTER_CNP_SENT), opcode != IBV_WR_RDMA_READ);
	sim_close(sim);
}

Test(congestion, marks_draw_a_cnp_at_most_every_50_us_and_slow_the_source_of_the_data) {
	check_marks_slow_the_source(IBV_QPT_RC, IBV_WR_RDMA_WRITE, false);
	check_marks_slow_the_source(IBV_QPT_RC, IBV_WR_RDMA_READ, true);
	check_marks_slow_the_source(IBV_QPT_UC, IBV_WR_RDMA_WRITE, false);
}

Test(congestion, the_rate_halves_then_recovers_by_the_stages_of_dcqcn) {
	const double expected[] = {37.5, 43.75, 46.875, 48.4375, 49.21875, 49.629, 49.855};
	struct sim *sim = sim_open((struct sim_options){0});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 8);

	sim_inject(&sim->a, cnp);
	cr_assert_float_eq(gigabits(&sim->a), 50, 0.001);
	sim_inject(&sim->a, cnp);
	cr_assert_float_eq(gigabits(&sim->a), 25, 0.001);
	for (size_t stage = 0; stage < ARRAY_SIZE(expected); stage++) {
		sim->now_ns = (stage + 1) * 55 * MICROSECOND;
		sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_WRITE, &sge));
		sim_step(sim);
		cr_assert_float_eq(gigabits(&sim->a), expected[stage], 0.001, "stage %zu", stage);
	}
	sim_run(sim);
	sim->now_ns += SECOND;
	sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_WRITE, &sge));
	sim_run(sim);
	cr_assert_not(sim->a.qp->paced);
	sim_close(sim);
}

static bool keep_cutting(struct sim_node *node, const struct packet *packet)
{
	if (packet->opcode != OPCODE_CNP)
		sim_inject(node, cnp);
	return true;
}

Test(congestion, endless_cnps_leave_the_least_rate_and_no_timeout) {
	struct sim *sim = sim_open((struct sim_options){.mtu = IBV_MTU_256});

	for (int i = 0; i < 20; i++)
		sim_inject(&sim->a, cnp);
	sim->a.filter = keep_cutting;
	/* 100 Mb/s, of which headers take a quarter. */
	cr_assert_float_eq(time_transfer(sim, IBV_WR_RDMA_WRITE), 0.076, 0.002);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_RESENT_PACKETS), 0);
	sim_close(sim);
}

Test(congestion, datagrams_take_no_part) {
	struct sim *sim = sim_open(
		(struct sim_options){.faults = {.enabled = true, .ecn = 1}, .type = IBV_QPT_UD});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 8);

	sim_post(&sim->a, sim_request(sim, IBV_WR_SEND, &sge));
	sim_inject(&sim->a, cnp);
	sim_run(sim);
	cr_assert_eq(sim_counter(&sim->b, COUNTER_RECEIVED_PACKETS), 1);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_FAULT_MARKED), 0);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_CNP_IGNORED), 1);
	sim_close(sim);
}

Test(congestion, a_strangers_cnp_is_dropped) {
	struct sim *sim = sim_open((struct sim_options){0});

	sim->a.peer.path = sim->b.peer.path;
	sim_inject(&sim->a, cnp);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_BAD_SOURCE), 1);
	cr_assert_not(sim->a.qp->paced);
	sim_close(sim);
}

Test(congestion, an_incast_shares_the_link_with_or_without_marks) {
	for (int kind = 0; kind < 3; kind++) {
		struct incast_result result = incast_run((struct incast){
			.senders = 20,
			.duration_ns = 15 * MILLISECOND,
			.seed = 1,
			.ecn = kind,
			.reads = kind == 2,
		});

		cr_assert(result.share > 0.8 && result.fairness > (kind ? 0.8 : 0.5) &&
				  !result.failed,
			  "kind %d: %f of the link, Jain's index %f, %u failed", kind, result.share,
			  result.fairness, result.failed);
		cr_assert_gt(result.dropped, 0);
	}
}
