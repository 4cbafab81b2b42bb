/* SPDX-License-Identifier: BSD-3-Clause */
/* What is sent again after a loss, how soon, and what the application sees meanwhile. */
#include <criterion/criterion.h>

#include "stack/base/random.h"
#include "stack/transport/congestion.h"
#include "stack/transport/selective.h"
#include "test/sim/sim.h"

#define MTU 1024
#define PACKETS 200

static const enum ibv_wr_opcode opcodes_with_data[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						       IBV_WR_RDMA_READ};

/* The payloads that arrive at either end are numbered, and a run of them is lost. */
static struct {
	uint32_t seen;
	uint32_t from;
	uint32_t count;
	uint32_t signatures;
	uint32_t least_window;
} losing;

static bool lose_run(struct sim_node *node UNUSED, const struct packet *packet)
{
	losing.signatures += packet->selective;
	return packet->payload_length != MTU || losing.seen++ - losing.from >= losing.count;
}

static struct sim_node *sink_of(struct sim *sim, enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ ? &sim->a : &sim->b;
}

static void post_transfer(struct sim *sim, enum ibv_wr_opcode opcode, uint32_t packets)
{
	struct sim_node *sink = sink_of(sim, opcode);
	struct sim_node *source = sink == &sim->a ? &sim->b : &sim->a;
	struct ibv_sge sge = sim_sge(&sim->a, 0, packets * MTU);

	memset(sink->memory, 0, sge.length);
	for (uint32_t i = 0; i < sge.length; i++)
		source->memory[i] = 1 + i % 251;
	if (opcode == IBV_WR_SEND)
		sim_post_receive(&sim->b, 0, sim_sge(&sim->b, 0, sge.length));
	sim_post(&sim->a, sim_request(sim, opcode, &sge));
}

/* Returns how long it took. */
static uint64_t transfer(struct sim *sim, enum ibv_wr_opcode opcode, uint32_t from, uint32_t count)
{
	uint64_t start_ns = sim->now_ns;

	losing.seen = 0;
	losing.from = from;
	losing.count = count;
	sim->a.filter = sim->b.filter = lose_run;
	post_transfer(sim, opcode, PACKETS);
	for (losing.least_window = WINDOW_MAX; cq_looks_empty(sim->a.send_cq);) {
		cr_assert(sim_step(sim));
		losing.least_window = MIN(losing.least_window, sim->a.qp->requester.window);
	}
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	cr_assert_arr_eq(sim->a.memory, sim->b.memory, (size_t)PACKETS * MTU);
	return sim->now_ns - start_ns;
}

/* The first loss is what makes them agree. */
static struct sim *open_agreed(struct sim_options options, enum ibv_wr_opcode opcode)
{
	struct sim *sim = sim_open(options);

	transfer(sim, opcode, 5, 1);
	sim_run(sim);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_SELECTIVE_AGREED), 1);
	cr_assert_eq(sim_counter(&sim->b, COUNTER_SELECTIVE_AGREED), 1);
	return sim;
}

Test(loss, until_a_loss_every_packet_is_standard) {
	struct sim *sim = sim_open((struct sim_options){0});

	for (size_t i = 0; i < ARRAY_SIZE(opcodes_with_data); i++)
		transfer(sim, opcodes_with_data[i], 0, 0);
	cr_assert_eq(losing.signatures, 0);
	sim_close(sim);
}

Test(loss, only_what_was_lost_is_sent_again) {
	for (size_t i = 0; i < ARRAY_SIZE(opcodes_with_data); i++) {
		struct sim *sim = open_agreed((struct sim_options){.first_psn = PSN_MASK - 300},
					      opcodes_with_data[i]);

		for (uint32_t count = 1; count < 30; count += 7) {
			transfer(sim, opcodes_with_data[i], 3 * count - 3, count);
			cr_assert_eq(losing.seen, PACKETS + count, "opcode %d sent %u for %u",
				     opcodes_with_data[i], losing.seen, count);
		}
		cr_assert_eq(sim_counter(&sim->a, COUNTER_EARLY_RESEND), 0);
		sim_close(sim);
	}
}

static bool lose_one_psn_thrice(struct sim_node *node, const struct packet *packet)
{
	return packet->psn != PACKETS + 2 || node->filter_state++ >= 3;
}

Test(loss, a_lost_resend_is_found_without_a_timer) {
	struct sim *sim = open_agreed((struct sim_options){0}, IBV_WR_RDMA_WRITE);

	sim->b.filter = lose_one_psn_thrice;
	post_transfer(sim, IBV_WR_RDMA_WRITE, SIM_MEMORY / MTU);
	sim_run(sim);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	cr_assert_eq(sim->b.filter_state, 4);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_EARLY_RESEND), 0);
	sim_close(sim);
}

Test(loss, one_end_that_refuses_keeps_both_going_back) {
	for (uint8_t refusing = 1; refusing <= 3; refusing++) {
		for (size_t i = 0; i < ARRAY_SIZE(opcodes_with_data); i++) {
			struct sim *sim = sim_open((struct sim_options){.go_back_n = refusing});

			losing.signatures = 0;
			transfer(sim, opcodes_with_data[i], 5, 1);
			transfer(sim, opcodes_with_data[i], 5, 1);
			cr_assert_gt(losing.seen, PACKETS + 1);
			cr_assert_eq(!losing.signatures, refusing == 3);
			cr_assert(!sim->a.qp->selective_agreed && !sim->b.qp->selective_agreed);
			sim_close(sim);
		}
	}
}

/* The timeout is 67 ms, and a single retry would fail the request. */
Test(loss, a_lost_tail_costs_round_trips_and_no_retry) {
	for (uint8_t refusing = 0; refusing <= 3; refusing += 3) {
		for (size_t i = 0; i < ARRAY_SIZE(opcodes_with_data); i++) {
			struct sim *sim = sim_open((struct sim_options){.go_back_n = refusing});

			sim->a.qp->attributes.retry_cnt = 0;
			cr_assert_lt(transfer(sim, opcodes_with_data[i], PACKETS - 1, 1),
				     2 * MILLISECOND);
			cr_assert_lt(transfer(sim, opcodes_with_data[i], PACKETS - 1, 2),
				     MILLISECOND);
			cr_assert_eq(sim_counter(&sim->a, COUNTER_ACK_TIMEOUT), 0);
			sim_close(sim);
		}
	}
}

Test(loss, probes_keep_pace_with_a_slow_path) {
	struct sim *sim = sim_open(
		(struct sim_options){.faults = {.enabled = true, .delay_ns = 5 * MILLISECOND}});
	uint64_t probes = 0;

	for (int round = 0; round < 10; round++) {
		probes = sim_counter(&sim->a, COUNTER_EARLY_RESEND);
		transfer(sim, IBV_WR_RDMA_WRITE, 0, 0);
	}
	cr_assert_gt(probes, 0);
	cr_assert_null(sim->b.qp->selective, "a needless probe took memory");
	cr_assert_eq(sim_counter(&sim->a, COUNTER_EARLY_RESEND), probes);
	sim_close(sim);
}

Test(loss, repairs_do_not_shorten_the_measured_round_trip) {
	struct fault_settings faults = {true, .loss = 0.03, .delay_ns = 5 * MILLISECOND};
	struct sim *sim = sim_open((struct sim_options){.faults = faults});

	for (int round = 0; round < 20; round++)
		transfer(sim, IBV_WR_RDMA_WRITE, 0, 0);
	cr_assert_geq(sim->a.qp->requester.round_trip_ns, 9 * MILLISECOND);
	cr_assert_geq(sim->a.qp->requester.least_round_trip_ns, 10 * MILLISECOND);
	sim_close(sim);
}

Test(loss, noise_trims_the_window_and_a_burst_halves_it) {
	struct sim *sim = open_agreed((struct sim_options){0}, IBV_WR_RDMA_WRITE);
	uint32_t before = sim->a.qp->requester.window;

	cr_assert_leq(before, PACKETS);
	transfer(sim, IBV_WR_RDMA_WRITE, 10, 1);
	cr_assert_geq(losing.least_window, before - 1);
	before = sim->a.qp->requester.window;
	transfer(sim, IBV_WR_RDMA_WRITE, 10, 20);
	cr_assert_leq(losing.least_window, before / 2);
	sim_close(sim);
}

/* So a program that polls any byte, the last or another, may trust all before it. */
Test(loss, memory_fills_strictly_from_the_front) {
	for (uint64_t seed = 0; seed < 12; seed++) {
		struct fault_settings faults = {true, 0.05, 0.05, 0.02, .seed = seed};
		struct sim *sim = sim_open((struct sim_options){.faults = faults});
		enum ibv_wr_opcode opcode = opcodes_with_data[seed % 3];
		const struct sim_node *sink = sink_of(sim, opcode);

		post_transfer(sim, opcode, 3 * PACKETS);
		while (sim_step(sim))
			for (size_t packet = 1; packet < (size_t)3 * PACKETS; packet++)
				if (sink->memory[packet * MTU] && !sink->memory[packet * MTU - 1])
					cr_assert_fail("seed %lu, packet %zu", seed, packet);
		sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
		cr_assert_arr_eq(sim->a.memory, sim->b.memory, (size_t)3 * PACKETS * MTU);
		cr_assert_gt(sim_counter(sink, COUNTER_SELECTIVE_KEPT), 0);
		sim_close(sim);
	}
}

Test(loss, a_full_store_only_costs_resends_and_takes_back_what_was_abandoned) {
	struct reorder_queue hoards[REORDER_POOL_PACKETS / SELECTIVE_SPAN];

	for (size_t i = 0; i < ARRAY_SIZE(opcodes_with_data); i++) {
		struct sim *sim = open_agreed((struct sim_options){0}, opcodes_with_data[i]);
		struct sim_node *sink = sink_of(sim, opcodes_with_data[i]);
		struct packet packet = {.payload = sink->memory};

		for (size_t hoard = 0; hoard < ARRAY_SIZE(hoards); hoard++) {
			reorder_init(&hoards[hoard], &sink->transport.pool);
			for (packet.psn = 0; packet.psn < SELECTIVE_SPAN; packet.psn++)
				cr_assert(reorder_put(&hoards[hoard], &packet, sim->now_ns));
		}
		transfer(sim, opcodes_with_data[i], 5, 1);
		cr_assert_gt(sim_counter(sink, COUNTER_SELECTIVE_NO_ROOM), 0);
		cr_assert_eq(sink->transport.pool.slots_touched, REORDER_POOL_PACKETS);
		cr_assert_eq(sim_counter(&sim->a, COUNTER_ACK_TIMEOUT), 0);
		sim_run(sim);
		sim->now_ns += SECOND;
		transfer(sim, opcodes_with_data[i], 5, 1);
		cr_assert_eq(losing.seen, PACKETS + 1);
		cr_assert_null(reorder_first(&hoards[0]));
		reorder_clear(&hoards[1]);
		sim_close(sim);
	}
}

Test(loss, a_reorder_queue_gives_packets_back_in_order_across_the_wrap) {
	const uint32_t base = PSN_MASK - 500;
	struct psn_set put = {0};
	struct reorder_pool pool = {0};
	uint64_t random = 3;
	struct reorder_queue queue;

	reorder_pool_init(&pool);
	reorder_init(&queue, &pool);
	for (int i = 0; i < 900; i++) {
		uint32_t psn = psn_add(base, random_below(&random, SELECTIVE_SPAN));
		struct packet packet = {(const uint8_t *)&psn, sizeof(psn), .psn = psn};

		cr_assert(reorder_put(&queue, &packet, 0));
		psn_set_add(&put, psn);
	}
	cr_assert_arr_eq(&queue.psns, &put, sizeof(put));
	for (uint32_t i = 0; i < SELECTIVE_SPAN; i += 1 + i % 2) {
		uint32_t psn = psn_add(base, i);
		const struct packet *packet = reorder_take(&queue, psn);

		cr_assert_eq(!!packet, psn_set_has(&put, psn));
		cr_assert(!packet || !memcmp(packet->payload, &psn, sizeof(psn)));
	}
	cr_assert_eq(pool.slots_in_use, 0);
	reorder_pool_free(&pool);
}

Test(loss, a_report_that_is_short_or_claims_too_much_changes_nothing) {
	struct sim *sim = open_agreed((struct sim_options){.first_psn = 5000}, IBV_WR_RDMA_WRITE);
	uint64_t resent = sim_counter(&sim->a, COUNTER_RESENT_PACKETS);
	struct packet report = {
		.opcode = OPCODE_SELECTIVE_NAK, .psn = 5000 + PACKETS, .selective = true};

	post_transfer(sim, IBV_WR_RDMA_WRITE, 8);
	transport_transmit(&sim->a.transport);
	sim_inject(&sim->a, report);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_BAD_OPCODE), 1);
	/* Its zeros say that PSN 0 is the end of what has arrived. */
	report.payload_length = sizeof(struct selective_report);
	sim_inject(&sim->a, report);
	sim_run(sim);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_RESENT_PACKETS), resent);
	sim_close(sim);
}

static bool lose_signed(struct sim_node *node, const struct packet *packet)
{
	return lose_run(node, packet) && !packet->selective;
}

Test(loss, a_peer_that_drops_the_signature_still_recovers) {
	for (size_t i = 0; i < ARRAY_SIZE(opcodes_with_data); i++) {
		struct sim *sim = sim_open((struct sim_options){0});

		for (int round = 0; round < 8; round++) {
			losing = (typeof(losing)){.from = 5, .count = 1};
			sim->a.filter = sim->b.filter = lose_signed;
			post_transfer(sim, opcodes_with_data[i], PACKETS);
			sim_run(sim);
			sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
			cr_assert_arr_eq(sim->a.memory, sim->b.memory, (size_t)PACKETS * MTU);
		}
		cr_assert_eq(losing.signatures, 0);
		cr_assert_eq(sim_counter(&sim->a, COUNTER_ACK_TIMEOUT), 0);
		sim_close(sim);
	}
}

/* Returns how many packets `b` answers with. */
static uint64_t pass_over_the_gap(struct sim *sim, uint32_t first, uint32_t last)
{
	uint64_t before = sim_counter(&sim->b, COUNTER_SENT_PACKETS);

	for (uint32_t psn = first; psn <= last; psn++) {
		sim_inject(&sim->b, (struct packet){.opcode = OP_WRITE_ONLY, .psn = psn});
		transport_transmit(&sim->b.transport);
	}
	return sim_counter(&sim->b, COUNTER_SENT_PACKETS) - before;
}

Test(loss, a_card_that_loses_the_same_packet_again_gets_a_few_more_naks) {
	struct sim *sim = sim_open((struct sim_options){0});

	cr_assert_eq(pass_over_the_gap(sim, 1, 40), 1);
	cr_assert_eq(pass_over_the_gap(sim, 35, 40), 0);
	cr_assert_eq(pass_over_the_gap(sim, 1, 40), 1);
	cr_assert_eq(pass_over_the_gap(sim, 2, 40), 1);
	cr_assert_eq(pass_over_the_gap(sim, 1, 40), 0);
	pass_over_the_gap(sim, 0, 0);
	cr_assert_eq(pass_over_the_gap(sim, 2, 40), 1);
	cr_assert_eq(pass_over_the_gap(sim, 2, 40), 1);
	sim_close(sim);
}
