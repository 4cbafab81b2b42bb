/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The requester and the responder, with live state. Two queue pairs work on the simulated link
 * while their packets are lost, replayed and forged. No byte outside a granted range changes or
 * leaves, and every request completes once and in order.
 */
#include "stack/transport/express.h"
#include "test/fuzz/arena.h"
#include "test/fuzz/forgery.h"
#include "test/sim/sim.h"

#define REMEMBERED 16
#define STEPS_MAX 1000

struct party {
	struct arena arena;
	struct sim_node *node;
	struct party *peer;
	struct {
		struct packet heard[REMEMBERED];
		uint32_t heard_count;
		uint32_t losses; /* a bit for each of the next packets */
		uint64_t sends_posted;
		uint64_t sends_completed;
		uint64_t receives_posted;
		uint64_t receives_completed;
	} tally;
};

static struct party parties[2];
static struct sim *sim;
static unsigned int steps;

static uint32_t mtu(void)
{
	return 128U << sim->options.mtu;
}

static bool overhear(struct sim_node *node, const struct packet *packet)
{
	struct party *party = &parties[node == &sim->b];
	bool lost = party->tally.losses & 1;

	if (packet->opcode != OPCODE_CNP && packet->opcode != OPCODE_SELECTIVE_NAK)
		demand(is_public(packet->payload, packet->payload_length));
	party->tally.heard[party->tally.heard_count++ % REMEMBERED] = *packet;
	party->tally.losses >>= 1;
	return !lost;
}

static void collect(struct party *party)
{
	struct ibv_wc completion;

	while (cq_take(party->node->send_cq, 1, &completion, NULL) == 1)
		demand(completion.wr_id == party->tally.sends_completed++);
	while (cq_take(party->node->receive_cq, 1, &completion, NULL) == 1) {
		demand((uint32_t)completion.wr_id == party->tally.receives_completed++);
		demand(completion.status || completion.opcode != IBV_WC_RECV ||
		       completion.byte_len <= completion.wr_id >> 32);
	}
}

/* Makes two entries of one, so that packets straddle them. */
static int split(struct ibv_sge sges[2])
{
	sges[1] = sges[0];
	if (!rarely())
		return 1;
	sges[0].length = draw(sges[0].length + 1);
	sges[1].addr += sges[0].length;
	sges[1].length -= sges[0].length;
	return 2;
}

static void post(struct party *party, struct ibv_send_wr request)
{
	struct ibv_send_wr *bad;

	request.wr_id = party->tally.sends_posted;
	request.send_flags |= IBV_SEND_SIGNALED | (rarely() ? IBV_SEND_FENCE : 0);
	party->tally.sends_posted += !send_queue_post(&party->node->qp->send_queue, &request, &bad);
	if (rarely() || !express_post(party->node->qp))
		qp_notice_posts(party->node->qp);
}

static void post_request(struct party *party)
{
	static const unsigned int kinds[] = {
		IBV_WR_RDMA_WRITE,	     IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM,	     IBV_WR_RDMA_READ,		 IBV_WR_ATOMIC_CMP_AND_SWP,
		IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND_WITH_INV,	 WR_ATOMIC_WRITE};
	struct arena *arena = &party->arena;
	struct ibv_sge sges[2];
	struct ibv_send_wr request = {.opcode = draw_from(kinds), .sg_list = sges};
	bool read = request.opcode == IBV_WR_RDMA_READ;
	bool atomic = request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		      request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	uint32_t length =
		atomic || request.opcode == WR_ATOMIC_WRITE ? 8 : draw_message_length(mtu());
	struct ibv_sge remote =
		arena_draw(&party->peer->arena, read ? ZONE_READABLE : ZONE_WRITABLE, length);

	sges[0] = read || atomic ? arena_lend(arena, length) : arena_offer(arena, length);
	request.num_sge = split(sges);
	request.invalidate_rkey = party->peer->arena.window->key;
	if (sim->options.type == IBV_QPT_UD)
		request.wr.ud = (__typeof__(request.wr.ud)){&party->node->peer.verbs,
							    party->peer->node->qp->qpn, SIM_QKEY};
	else if (atomic)
		request.wr.atomic = (__typeof__(request.wr.atomic)){remote.addr, 1, 2, remote.lkey};
	else
		request.wr.rdma = (__typeof__(request.wr.rdma)){remote.addr, remote.lkey};
	post(party, request);
}

static void use_window(struct party *party)
{
	if (sim->options.type == IBV_QPT_UD)
		return;
	if (rarely())
		post(party, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV,
						 .invalidate_rkey = party->arena.window->key});
	else
		post(party, arena_bind(&party->arena));
}

static void post_receive(struct party *party)
{
	uint32_t length = draw_message_length(mtu());
	struct ibv_sge sges[2] = {arena_lend(&party->arena, length)};
	struct ibv_recv_wr request = {
		.wr_id = (uint64_t)length << 32 | party->tally.receives_posted,
		.sg_list = sges,
		.num_sge = split(sges),
	};
	struct ibv_recv_wr *bad;
	bool flush;

	party->tally.receives_posted +=
		!receive_queue_post(&party->node->qp->receive_queue, &request, &bad, &flush);
	if (flush)
		qp_notice_posts(party->node->qp);
}

static void deliver(struct party *party, const struct packet *packet)
{
	uint8_t frame[FRAME_MAX];
	struct envelope_view view;
	struct envelope envelope;
	struct packet parsed = {0};
	enum counter cause;
	uint32_t length;

	envelope_reverse(&envelope, &party->node->peer.path.envelope);
	envelope_enable_ecn(&envelope);
	length = forge_frame(frame, &envelope, packet, NULL);
	if (rarely())
		envelope_mark_congested(frame, length);
	if (envelope_open(&view, frame, length, &cause) &&
	    packet_parse(&parsed, view.transport, view.transport_length, &cause) &&
	    (rarely() || !express_admits(party->node->qp, &view) ||
	     !express_receive(party->node->qp, view.transport, view.transport_length)))
		qp_receive(party->node->qp, &parsed, rarely() ? NULL : &view);
}

static void forge(struct party *party)
{
	const struct qp *qp = party->node->qp;
	struct packet packet = draw_packet(&party->arena, qp->service, mtu(),
					   qp->responder.expected_psn, qp->requester.unacked_psn);

	packet.qkey = SIM_QKEY;
	deliver(party, &packet);
}

static void replay(struct party *party)
{
	struct packet packet =
		party->tally.heard[(party->tally.heard_count - 1 - draw(REMEMBERED)) % REMEMBERED];

	packet.psn = draw_near(packet.psn);
	packet.address = draw_near(packet.address);
	packet.dma_length = draw_near(packet.dma_length);
	deliver(party, &packet);
}

static void lose(struct party *party)
{
	party->tally.losses = draw_bytes(2);
}

static void pass_time(struct party *party UNUSED)
{
	for (unsigned int left = 1 + draw(24); left && steps++ < STEPS_MAX && sim_step(sim);)
		left--;
}

static void change_state(struct party *party, enum ibv_qp_state state)
{
	sim_modify(party->node, (struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

static void interfere(struct party *party)
{
	static const enum ibv_qp_state states[] = {IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR};

	if (draw(2))
		arena_revoke(&party->arena, draw(ZONES));
	else
		change_state(party, draw_from(states));
}

static int deregister(struct region *region)
{
	int error = region_revoke(region);

	if (!error)
		region_free(region);
	return error;
}

static void begin(void)
{
	static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
	struct sim_options options = {.type = draw_from(types)};
	unsigned int bits = draw(256);

	options.mtu = IBV_MTU_256 + bits % 4;
	options.first_psn = bits & 4 ? PSN_MASK - 5 : 0;
	options.link_window = bits & 8 ? 8 : 0;
	options.max_rd_atomic = bits & 16 ? 2 : 0;
	options.no_rnr_retries = bits & 32;
	options.ipv6 = bits & 64;
	options.ack_hold_ns = bits & 128 ? 10 * MICROSECOND : 0;
	options.go_back_n = rarely() ? draw(4) : 0;
	sim = sim_open(options);
	steps = 0;
	for (int i = 0; i < 2; i++) {
		struct party *party = &parties[i];
		struct sim_node *node = i ? &sim->b : &sim->a;

		party->node = node;
		party->peer = &parties[!i];
		memset(&party->tally, 0, sizeof(party->tally));
		node->filter = overhear;
		/* The link's own region allows everything, and the fuzzer would find its key. */
		sim_deregister(node->region);
		node->region = sim_register(node, (struct region_layout){0});
		arena_open(&party->arena, &node->pd, deregister);
	}
}

void target_prepare(void)
{
}

void target_run(void)
{
	static void (*const moves[])(struct party *) = {
		pass_time, post_request, post_receive, forge, replay,	lose,
		pass_time, post_request, use_window,   forge, interfere};

	begin();
	while (input_left()) {
		unsigned int choice = draw(2 * ARRAY_SIZE(moves));

		moves[choice / 2](&parties[choice % 2]);
		collect(&parties[0]);
		collect(&parties[1]);
	}
	for (int i = 0; i < 4; i++)
		pass_time(NULL);
	for (struct party *party = parties; party < parties + 2; party++) {
		change_state(party, IBV_QPS_ERR);
		collect(party);
		demand(party->tally.sends_completed == party->tally.sends_posted);
		demand(party->tally.receives_completed == party->tally.receives_posted);
		arena_close(&party->arena);
	}
	sim_close(sim);
}
