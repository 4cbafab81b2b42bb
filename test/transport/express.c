/* SPDX-License-Identifier: BSD-3-Clause */
/* The express receive path and the general one must agree on every packet, good or bad. */
#include <criterion/criterion.h>

#include "stack/base/random.h"
#include "stack/transport/express.h"
#include "test/sim/sim.h"

#define MTU 1024
#define SEEDS 300
#define PACKETS 24
/* How far from either end of the memory a packet can land. */
#define REACH (12 * MTU)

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
	uint8_t opcode = choices[near(write) % 2][near(first * 2 + last) % 4];

	if (!random_below(&seed, 24))
		left = 0;
	return (struct packet){
		.opcode = opcode,
		.psn = near(responder->expected_psn) & PSN_MASK,
		.payload_length = near(MIN(left, MTU)) % (2 * MTU),
		.dma_length = near(left),
		.address = random_below(&seed, 8) ? 0 : near(SIM_MEMORY - left),
		.rkey = near(0),
		.solicited = random_below(&seed, 2),
		.ack_request = random_below(&seed, 2),
	};
}

/* Returns whether the express path took the packet. What it declines goes to the general one. */
static bool deliver(struct sim_node *node, bool express, struct packet packet,
		    uint32_t receive_length)
{
	uint8_t bytes[FRAME_MAX] = {0};
	struct packet parsed = {0};
	enum counter cause;
	uint8_t *payload;

	if (receive_length)
		sim_post_receive(node, packet.psn, sim_sge(node, 4 * MTU, receive_length));
	cq_arm(node->receive_cq, true);
	packet.address += (uintptr_t)node->memory;
	packet.rkey += node->region->key;
	payload = packet_build(&packet, bytes);
	for (uint32_t i = 0; i < packet.payload_length; i++)
		payload[i] = 1 + (packet.psn + i) % 251;
	if (express && express_receive(node->qp, bytes, packet_length(&packet)))
		return true;
	cr_assert(packet_parse(&parsed, bytes, packet_length(&packet), &cause));
	qp_receive(node->qp, &parsed, NULL);
	return false;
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
	cr_assert_eq(one->notifications, other->notifications);
	cr_assert(!memcmp(one->memory, other->memory, REACH));
	cr_assert(!memcmp(one->memory + SIM_MEMORY - REACH, other->memory + SIM_MEMORY - REACH,
			  REACH));
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		cr_assert_eq(sim_counter(one, counter), sim_counter(other, counter));
	cr_assert_eq(cq_take(one->receive_cq, 64, completions[0], NULL),
		     cq_take(other->receive_cq, 64, completions[1], NULL));
	for (size_t i = 0; i < ARRAY_SIZE(completions[0]); i++) {
		const struct ibv_wc *ours = &completions[0][i];
		const struct ibv_wc *theirs = &completions[1][i];

		cr_assert(ours->wr_id == theirs->wr_id && ours->status == theirs->status &&
			  ours->opcode == theirs->opcode && ours->byte_len == theirs->byte_len &&
			  ours->wc_flags == theirs->wc_flags && ours->src_qp == theirs->src_qp);
	}
}

Test(express, takes_and_refuses_what_the_responder_does) {
	unsigned int executed = 0;
	unsigned int expressed = 0;
	unsigned int failed = 0;

	log_threshold = LOG_LEVEL_QUIET;
	for (uint64_t run = 0; run < SEEDS; run++) {
		struct sim *sims[] = {sim_open((struct sim_options){.mtu = IBV_MTU_1024}),
				      sim_open((struct sim_options){.mtu = IBV_MTU_1024})};

		seed = run;
		for (size_t i = 0; run % 16 == 0 && i < ARRAY_SIZE(sims); i++)
			sim_modify(&sims[i]->b, (struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS);
		for (int count = 0; count < PACKETS; count++) {
			struct packet packet = draw_packet(&sims[1]->b.qp->responder);
			uint32_t receive_length = random_below(&seed, 2) * near(4 * MTU);

			expressed += deliver(&sims[0]->b, true, packet, receive_length);
			deliver(&sims[1]->b, false, packet, receive_length);
			expect_alike(&sims[0]->b, &sims[1]->b);
		}
		executed += sims[0]->b.qp->responder.expected_psn;
		failed += sims[0]->b.qp->attributes.qp_state == IBV_QPS_ERR;
		sim_close(sims[0]);
		sim_close(sims[1]);
	}
	cr_assert(executed > SEEDS * PACKETS / 8 && failed > SEEDS / 8, "%u, %u", executed, failed);
	cr_assert_gt(expressed, executed * 9 / 10, "it took only %u of %u", expressed, executed);
}
