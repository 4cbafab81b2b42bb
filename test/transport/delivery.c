/* SPDX-License-Identifier: BSD-3-Clause */
/* Seeded mixes of every operation, both ways at once, over a link with every kind of fault. */
#include <criterion/criterion.h>

#include "stack/base/random.h"
#include "test/sim/sim.h"

#define REQUESTS 300
#define IN_FLIGHT 8
#define SLOT 24576U

/* Each end's memory is areas of IN_FLIGHT slots, and then the word that atomics add to. */
enum area {
	OUTGOING,
	RECEIVED,
	WRITTEN,
	READABLE,
	AREAS
};
#define TALLY (AREAS * IN_FLIGHT * SLOT)

struct plan {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	bool signalled;
};

/* One direction. Request `n` uses slot `n % IN_FLIGHT` everywhere. */
struct flow {
	struct sim_node *from;
	struct sim_node *to;
	uint64_t random;
	struct plan plans[REQUESTS];
	uint32_t posted;
	uint32_t completed;
	uint32_t offered; /* requests whose receive, if they need one, is posted */
	uint32_t arrived;
	uint64_t additions;
};

static uint32_t slot_offset(enum area area, uint32_t number)
{
	return (area * IN_FLIGHT + number % IN_FLIGHT) * SLOT;
}

static uint8_t pattern(uint32_t number, uint32_t index)
{
	return (number * 2654435761U + index * 40503U) >> 13;
}

static void fill(struct sim_node *node, enum area area, uint32_t number, uint32_t length)
{
	for (uint32_t i = 0; i < length; i++)
		node->memory[slot_offset(area, number) + i] = pattern(number, i);
}

static void check(const struct sim_node *node, enum area area, uint32_t number, uint32_t length)
{
	uint32_t same = 0;

	while (same < length &&
	       node->memory[slot_offset(area, number) + same] == pattern(number, same))
		same++;
	cr_assert_eq(same, length, "request %u differs at byte %u of %u", number, same, length);
}

static bool needs_receive(const struct plan *plan)
{
	return plan->opcode == IBV_WR_SEND || plan->opcode == IBV_WR_SEND_WITH_IMM ||
	       plan->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* Of its completion, at either end. */
static unsigned int flags_for(const struct plan *plan)
{
	return needs_receive(plan) && plan->opcode != IBV_WR_SEND ? IBV_WC_WITH_IMM : 0;
}

static void make_plans(struct flow *flow, uint32_t mtu)
{
	for (uint32_t n = 0; n < REQUESTS; n++) {
		const uint32_t bounds[] = {4, 128, mtu, SLOT};
		struct plan *plan = &flow->plans[n];

		plan->opcode = random_below(&flow->random, IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
		plan->length = random_below(&flow->random, bounds[random_below(&flow->random, 4)]);
		if (!random_below(&flow->random, 8))
			plan->length = mtu * (1 + random_below(&flow->random, 3));
		if (plan->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP)
			plan->length = sizeof(uint64_t);
		plan->signalled = n % 4 == 3 || random_below(&flow->random, 2);
	}
}

static void post_next(struct flow *flow)
{
	uint32_t n = flow->posted++;
	const struct plan *plan = &flow->plans[n];
	uint32_t cut = random_below(&flow->random, plan->length + 1);
	bool read = plan->opcode == IBV_WR_RDMA_READ;
	struct ibv_sge sges[] = {
		sim_sge(flow->from, slot_offset(OUTGOING, n), cut),
		sim_sge(flow->from, slot_offset(OUTGOING, n) + cut, plan->length - cut),
	};
	struct ibv_send_wr request = {
		.wr_id = n,
		.sg_list = sges,
		.num_sge = ARRAY_SIZE(sges),
		.opcode = plan->opcode,
		.send_flags = (plan->signalled ? IBV_SEND_SIGNALED : 0) |
			      (n % 7 ? 0 : IBV_SEND_FENCE) |
			      (plan->length <= 128 && n % 2 ? IBV_SEND_INLINE : 0),
		.imm_data = htobe32(n),
		.wr.rdma = {sim_sge(flow->to, slot_offset(read ? READABLE : WRITTEN, n), 0).addr,
			    flow->to->region->key},
	};

	fill(read ? flow->to : flow->from, read ? READABLE : OUTGOING, n, plan->length);
	if (plan->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
		uint64_t before = 0;

		for (uint32_t earlier = 0; earlier < n; earlier++)
			before += flow->plans[earlier].opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
		request.wr.atomic.remote_addr = sim_sge(flow->to, TALLY, 0).addr;
		request.wr.atomic.compare_add =
			plan->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? before : 1;
		request.wr.atomic.swap = before + 1;
		request.wr.atomic.rkey = flow->to->region->key;
	}
	sim_post(flow->from, request);
}

static void check_completed(struct flow *flow, uint32_t n)
{
	const struct plan *plan = &flow->plans[n];
	uint64_t original;

	if (plan->opcode == IBV_WR_RDMA_READ) {
		check(flow->from, OUTGOING, n, plan->length);
	} else if (plan->opcode == IBV_WR_RDMA_WRITE) {
		check(flow->to, WRITTEN, n, plan->length);
	} else if (plan->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
		memcpy(&original, flow->from->memory + slot_offset(OUTGOING, n), sizeof(original));
		cr_assert_eq(original, flow->additions++, "an atomic ran twice, or not at all");
	}
}

static void check_arrival(struct flow *flow, const struct ibv_wc *completion)
{
	const struct plan *plan;

	while (!needs_receive(&flow->plans[flow->arrived]))
		flow->arrived++;
	plan = &flow->plans[flow->arrived];
	cr_assert_eq(completion->status, IBV_WC_SUCCESS);
	cr_assert_eq(completion->wr_id, flow->arrived);
	cr_assert_eq(completion->byte_len, plan->length);
	cr_assert_eq(completion->wc_flags, flags_for(plan));
	if (completion->wc_flags)
		cr_assert_eq(be32toh(completion->imm_data), flow->arrived);
	check(flow->to, plan->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? WRITTEN : RECEIVED,
	      flow->arrived++, plan->length);
}

static void check_all_arrived(const struct flow *flow)
{
	for (uint32_t n = flow->arrived; n < REQUESTS; n++)
		cr_assert_not(needs_receive(&flow->plans[n]), "request %u never arrived", n);
}

/* Receives are sometimes late, so that RNR NAKs join the faults. */
static bool advance(struct flow *flow)
{
	struct ibv_wc completion;

	while (cq_take(flow->to->receive_cq, 1, &completion, NULL) == 1)
		check_arrival(flow, &completion);
	while (cq_take(flow->from->send_cq, 1, &completion, NULL) == 1) {
		cr_assert_eq(completion.status, IBV_WC_SUCCESS, "status %d", completion.status);
		while (!flow->plans[flow->completed].signalled)
			check_completed(flow, flow->completed++);
		cr_assert_eq(completion.wr_id, flow->completed);
		cr_assert_eq(completion.wc_flags, flags_for(&flow->plans[flow->completed]));
		check_completed(flow, flow->completed++);
	}
	while (flow->posted < REQUESTS && flow->posted - flow->completed < IN_FLIGHT)
		post_next(flow);
	for (; flow->offered < flow->posted && random_below(&flow->random, 4); flow->offered++)
		if (needs_receive(&flow->plans[flow->offered]))
			sim_post_receive(
				flow->to, flow->offered,
				sim_sge(flow->to, slot_offset(RECEIVED, flow->offered), SLOT));
	return flow->completed < REQUESTS;
}

static struct sim *run_flows(struct sim_options options, uint64_t seed)
{
	struct sim *sim;
	struct flow flows[2];

	options.mtu = IBV_MTU_256 + seed % 5;
	options.first_psn = PSN_MASK - seed * 37 % 200;
	options.max_rd_atomic = 1U << seed / 5 % 5;
	options.link_window = seed % 3 ? 0 : 24;
	options.ack_hold_ns = seed % 2 * 10000;
	options.ipv6 = seed % 4 == 1;
	options.faults.seed = seed;
	options.go_back_n = seed % 7 < 4 ? 0 : seed % 7 - 3;
	sim = sim_open(options);
	flows[0] = (struct flow){.from = &sim->a, .to = &sim->b, .random = seed};
	flows[1] = (struct flow){.from = &sim->b, .to = &sim->a, .random = ~seed};
	make_plans(&flows[0], sim->a.qp->mtu);
	make_plans(&flows[1], sim->a.qp->mtu);
	for (bool busy = true; busy;) {
		busy = advance(&flows[0]);
		busy |= advance(&flows[1]);
		if (busy)
			cr_assert(sim_step(sim), "seed %lu is stuck", seed);
	}
	sim_run(sim);
	check_all_arrived(&flows[0]);
	check_all_arrived(&flows[1]);
	cr_assert(cq_looks_empty(sim->a.receive_cq) && cq_looks_empty(sim->b.receive_cq));
	cr_assert_eq(*(uint64_t *)(sim->b.memory + TALLY), flows[0].additions);
	cr_assert_lt(sim->b.qp->responder.expected_psn, options.first_psn, "the PSN did not wrap");
	return sim;
}

Test(delivery, a_healthy_link_loses_nothing_and_never_times_out) {
	for (uint64_t seed = 0; seed < 10; seed++) {
		struct sim *sim = run_flows((struct sim_options){0}, seed);

		cr_assert_eq(sim_counter(&sim->a, COUNTER_ACK_TIMEOUT), 0);
		cr_assert_eq(sim_counter(&sim->a, COUNTER_SEQUENCE_NAK), 0);
		cr_assert_eq(sim_counter(&sim->a, COUNTER_IMPLIED_NAK), 0);
		cr_assert_eq(sim_counter(&sim->a, COUNTER_EARLY_RESEND), 0);
		sim_close(sim);
	}
}

Test(delivery, every_byte_arrives_once_and_in_order_under_every_fault) {
	static const enum counter moved[] = {
		COUNTER_BAD_ICRC,	COUNTER_OUT_OF_SEQUENCE, COUNTER_DUPLICATE_REQUEST,
		COUNTER_OUT_OF_BUFFER,	COUNTER_RESENT_PACKETS,	 COUNTER_SEQUENCE_NAK,
		COUNTER_IMPLIED_NAK,	COUNTER_RNR_NAK,	 COUNTER_EARLY_RESEND,
		COUNTER_STALE_RESPONSE, COUNTER_SELECTIVE_KEPT,	 COUNTER_CNP_HANDLED,
	};
	uint64_t totals[ARRAY_SIZE(moved)] = {0};

	for (uint64_t seed = 0; seed < 40; seed++) {
		double chance = seed % 8 == 7 ? 0.1 : 0.02;
		struct fault_settings faults = {true,	    chance,
						chance,	    chance,
						chance / 2, seed % 3 * 20 * MICROSECOND,
						0,	    seed % 2 * chance};
		struct sim *sim = run_flows((struct sim_options){.faults = faults}, seed);

		cr_assert_eq(sim_counter(&sim->a, COUNTER_ACK_TIMEOUT), 0, "seed %lu", seed);
		cr_assert_eq(!sim->a.qp->selective_agreed, !!sim->options.go_back_n);
		for (size_t i = 0; i < ARRAY_SIZE(moved); i++)
			totals[i] += sim_counter(&sim->a, moved[i]);
		sim_close(sim);
	}
	for (size_t i = 0; i < ARRAY_SIZE(moved); i++)
		cr_assert_gt(totals[i], 0, "%s never moved", counter_descriptions[moved[i]].name);
}

static bool count_bytes(struct sim_node *node, const struct packet *packet)
{
	node->filter_state += packet->payload_length;
	return true;
}

Test(delivery, a_message_can_be_2_gib_and_no_more) {
	struct sim *sim = sim_open((struct sim_options){.mtu = IBV_MTU_4096});
	struct region_layout null = {.length = UINT64_MAX, .access = SIM_ALL_ACCESS, .null = true};
	struct region *source = sim_register(&sim->a, null);
	struct region *sink = sim_register(&sim->b, null);
	struct ibv_sge sge = {0, MESSAGE_MAX, source->key};
	struct ibv_send_wr request = sim_request(sim, IBV_WR_SEND, &sge);

	sim->b.filter = count_bytes;
	sim_post_receive(&sim->b, 1, (struct ibv_sge){0, MESSAGE_MAX, sink->key});
	sim_post(&sim->a, request);
	sge.length++;
	sim_post(&sim->a, request);
	sim_run(sim);
	cr_assert_eq(sim->b.filter_state, MESSAGE_MAX);
	cr_assert_eq(sim_expect(sim->b.receive_cq, IBV_WC_SUCCESS).byte_len, MESSAGE_MAX);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	sim_expect(sim->a.send_cq, IBV_WC_LOC_LEN_ERR);
	sim_deregister(source);
	sim_deregister(sink);
	sim_close(sim);
}
