/* SPDX-License-Identifier: BSD-3-Clause */
/* The express receive path and the general one must agree on every packet, good or bad. */
#include <criterion/criterion.h>

#include "stack/base/random.h"
#include "test/sim/sim.h"

#define MTU 1024
#define SEEDS 300
#define PACKETS 24

static uint64_t seed;

/* Mostly `usual`, and otherwise something close to it. */
static uint32_t near(uint32_t usual)
{
	static const int32_t offsets[] = {-MTU, -4, -1, 1, 4, MTU};

	return random_below(&seed, 24) ? usual
				       : usual + offsets[random_below(&seed, ARRAY_SIZE(offsets))];
}

/* The next packet of a SEND or WRITE, but for what near() changes. */
static struct packet draw_packet(const struct responder *responder)
{
	static const uint8_t choices[2][4] = {
		{OP_SEND_MIDDLE, OP_SEND_LAST, OP_SEND_FIRST, OP_SEND_ONLY},
		{OP_WRITE_MIDDLE, OP_WRITE_LAST, OP_WRITE_FIRST, OP_WRITE_ONLY}};
	bool first = !responder->message;
	bool write = first ? random_below(&seed, 2) : responder->message == IS_WRITE;
	uint32_t left = write && !first ? responder->write_length - responder->offset
					: (uint32_t)random_below(&seed, 3 * MTU);
	bool last = left <= MTU;

	return (struct packet){
		.opcode = choices[near(write) % 2][near(first * 2 + last) % 4],
		.psn = near(responder->expected_psn) & PSN_MASK,
		.payload_length = near(MIN(left, MTU)) % (2 * MTU),
		.dma_length = near(left),
		.address = random_below(&seed, 8) ? 0 : near(SIM_MEMORY - left),
		.rkey = near(0),
		.ack_request = random_below(&seed, 2),
	};
}

static void deliver(struct sim_node *node, struct packet packet, uint32_t receive_length)
{
	if (receive_length)
		sim_post_receive(node, 1, sim_sge(node, 4 * MTU, receive_length));
	memset(node->memory, 0xff, 8 * MTU);
	packet.address += (uintptr_t)node->memory;
	packet.rkey += node->region->key;
	sim_inject(node, packet);
}

static void expect_alike(struct sim_node *one, struct sim_node *other)
{
	const struct responder *responders[] = {&one->qp->responder, &other->qp->responder};
	struct ibv_wc completions[2][64] = {0};

	cr_assert_eq(one->qp->attributes.qp_state, other->qp->attributes.qp_state);
	cr_assert_eq(responders[0]->expected_psn, responders[1]->expected_psn);
	cr_assert_eq(responders[0]->msn, responders[1]->msn);
	cr_assert_eq(responders[0]->message, responders[1]->message);
	cr_assert_eq(responders[0]->syndrome, responders[1]->syndrome);
	cr_assert_eq(one->events, other->events);
	cr_assert(!memcmp(one->memory, other->memory, 8 * MTU));
	cr_assert(!memcmp(&one->transport.counters, &other->transport.counters,
			  sizeof(struct counters)));
	cr_assert_eq(cq_take(one->receive_cq, 64, completions[0], NULL),
		     cq_take(other->receive_cq, 64, completions[1], NULL));
	for (size_t i = 0; i < ARRAY_SIZE(completions[0]); i++)
		cr_assert(completions[0][i].status == completions[1][i].status &&
			  completions[0][i].byte_len == completions[1][i].byte_len);
}

Test(express, takes_and_refuses_what_the_responder_does) {
	unsigned int executed = 0;
	unsigned int failed = 0;

	log_threshold = LOG_LEVEL_QUIET;
	for (uint64_t run = 0; run < SEEDS; run++) {
		struct sim *sims[] = {sim_open((struct sim_options){.express = SIM_EXPRESS_ALWAYS}),
				      sim_open((struct sim_options){.express = SIM_EXPRESS_NEVER})};

		seed = run;
		for (size_t i = 0; run % 16 == 0 && i < ARRAY_SIZE(sims); i++)
			sim_modify(&sims[i]->b, (struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS);
		for (int count = 0; count < PACKETS; count++) {
			struct packet packet = draw_packet(&sims[1]->b.qp->responder);
			uint32_t receive_length = random_below(&seed, 2) * near(4 * MTU);

			for (size_t i = 0; i < ARRAY_SIZE(sims); i++)
				deliver(&sims[i]->b, packet, receive_length);
			expect_alike(&sims[0]->b, &sims[1]->b);
		}
		executed += sims[0]->b.qp->responder.expected_psn;
		failed += sims[0]->b.qp->attributes.qp_state == IBV_QPS_ERR;
		sim_close(sims[0]);
		sim_close(sims[1]);
	}
	cr_assert(executed > SEEDS * PACKETS / 8 && failed > SEEDS / 8, "%u, %u", executed, failed);
}
