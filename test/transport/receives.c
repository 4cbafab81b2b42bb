/* SPDX-License-Identifier: BSD-3-Clause */
/* What becomes of a message's receive when the message fails: the error classes of IBTA 9.9.3. */
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "stack/base/log.h"
#include "test/sim/sim.h"

#define MTU 1024
#define FIRST 7 /* the wr_id of the first receive */

static struct sim *sim;
static struct srq *srq;

static void finish(void)
{
	if (srq) {
		sim->b.qp->created.srq = NULL;
		srq_free(srq);
		srq = NULL;
	}
	if (sim)
		sim_close(sim);
}

TestSuite(receives, .fini = finish);

static void open_with(enum ibv_qp_type type, bool shared)
{
	finish();
	log_threshold = LOG_LEVEL_QUIET;
	sim = sim_open((struct sim_options){.type = type, .no_rnr_retries = true});
	memset(sim->a.memory, 0xa5, SIM_MEMORY);
	if (shared) {
		struct srq_attributes attributes = {.pd = &sim->b.pd, .capacity = {2, 1, 0}};

		cr_assert_eq(srq_create(&attributes, &srq), 0);
		sim->b.qp->created.srq = srq;
	}
}

static void post_two_receives(uint32_t length)
{
	struct ibv_sge sge = sim_sge(&sim->b, 0, length);
	struct ibv_recv_wr request = {.sg_list = &sge, .num_sge = 1};
	struct ibv_recv_wr *bad;

	for (request.wr_id = FIRST; request.wr_id < FIRST + 2; request.wr_id++) {
		if (srq)
			cr_assert_eq(srq_post(srq, &request, &bad), 0);
		else
			sim_post_receive(&sim->b, request.wr_id, sge);
	}
}

static void run(struct ibv_send_wr request)
{
	sim_post(&sim->a, request);
	sim_run(sim);
}

static void send_bytes(uint32_t length)
{
	struct ibv_sge sge = sim_sge(&sim->a, 0, length);

	run(sim_request(sim, IBV_WR_SEND, &sge));
}

static void write_with_immediate(uint32_t length, const void *address, uint32_t rkey)
{
	struct ibv_sge sge = sim_sge(&sim->a, 0, length);
	struct ibv_send_wr request = sim_request(sim, IBV_WR_RDMA_WRITE_WITH_IMM, &sge);

	request.wr.rdma.remote_addr = (uintptr_t)address;
	request.wr.rdma.rkey = rkey;
	run(request);
}

/* An SRQ's receives are not flushed: they are the other queue pairs'. */
static void expect_failed(uint64_t first_flushed, uint32_t events)
{
	for (uint64_t id = first_flushed; !srq && id < FIRST + 2; id++)
		cr_assert_eq(sim_expect(sim->b.receive_cq, IBV_WC_WR_FLUSH_ERR).wr_id, id);
	cr_assert(cq_looks_empty(sim->b.receive_cq));
	cr_assert_eq(sim->b.qp->attributes.qp_state, IBV_QPS_ERR);
	cr_assert_eq(sim->b.events, events | (srq ? 1U << IBV_EVENT_QP_LAST_WQE_REACHED : 0));
}

/* The completion takes the place of an event. */
static void expect_failed_through_receive(enum ibv_wc_status status)
{
	cr_assert_eq(sim_expect(sim->b.receive_cq, status).wr_id, FIRST);
	expect_failed(FIRST + 1, 0);
}

/* The next message gets the same receive, unless that was an SRQ's and so reports `status`. */
static void expect_dropped(enum ibv_wc_status status)
{
	struct ibv_wc arrival;

	send_bytes(8);
	if (srq)
		cr_assert_eq(sim_expect(sim->b.receive_cq, status).wr_id, FIRST);
	arrival = sim_expect(sim->b.receive_cq, IBV_WC_SUCCESS);
	cr_assert_eq(arrival.wr_id, FIRST + !!srq);
	cr_assert_eq(arrival.byte_len, 8 + (sim->options.type == IBV_QPT_UD ? GRH_LENGTH : 0));
	cr_assert(cq_looks_empty(sim->b.receive_cq));
	cr_assert_eq(sim->b.qp->attributes.qp_state, IBV_QPS_RTS);
	cr_assert_eq(sim->b.events, 0);
}

Test(receives, an_unreliable_message_that_is_too_long_is_dropped) {
	static const struct {
		enum ibv_qp_type type;
		uint32_t room;
		uint32_t length;
	} cases[] = {
		{IBV_QPT_UD, GRH_LENGTH + 64, 65},  {IBV_QPT_UC, 64, 65},
		{IBV_QPT_UC, 64, 3 * MTU},	    {IBV_QPT_UC, MTU + 64, 3 * MTU},
		{IBV_QPT_UC, 3 * MTU - 1, 3 * MTU},
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
		open_with(cases[i / 2].type, i % 2);
		post_two_receives(cases[i / 2].room);
		send_bytes(cases[i / 2].length);
		expect_dropped(IBV_WC_LOC_LEN_ERR);
		cr_assert_eq(sim_counter(&sim->b, COUNTER_RECEIVE_TOO_SHORT), 1);
	}
}

Test(receives, one_that_was_kept_is_flushed_in_its_turn) {
	open_with(IBV_QPT_UD, false);
	post_two_receives(GRH_LENGTH - 1);
	send_bytes(0);
	cr_assert(cq_looks_empty(sim->b.receive_cq) && sim_untouched(&sim->b));
	cr_assert_eq(
		sim_modify(&sim->b, (struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE),
		0);
	expect_failed(FIRST, 0);
}

Test(receives, one_with_a_bad_lkey_fails_an_unreliable_queue_pair_too) {
	for (int datagram = 0; datagram < 2; datagram++) {
		open_with(datagram ? IBV_QPT_UD : IBV_QPT_UC, false);
		sim_post_receive(&sim->b, FIRST, (struct ibv_sge){(uintptr_t)sim->b.memory, 99, 1});
		sim_post_receive(&sim->b, FIRST + 1, sim_sge(&sim->b, 0, 99));
		send_bytes(8);
		expect_failed_through_receive(IBV_WC_LOC_PROT_ERR);
	}
}

static bool lose_second(struct sim_node *node, const struct packet *packet UNUSED)
{
	return node->filter_state++ != 1;
}

Test(receives, a_uc_message_that_lost_a_packet_is_dropped) {
	for (uint32_t i = 0; i < 4; i++) {
		open_with(IBV_QPT_UC, i % 2);
		post_two_receives(3 * MTU);
		sim->b.filter = lose_second;
		send_bytes((2 + i / 2) * MTU);
		expect_dropped(IBV_WC_REM_INV_REQ_ERR);
	}
}

/* No PSN is missing, so only the next first packet shows that the message has ended. */
Test(receives, a_uc_message_whose_sender_failed_midway_costs_no_other) {
	for (int shared = 0; shared < 2; shared++) {
		struct ibv_qp_attr resume = {.qp_state = IBV_QPS_RTS};
		struct ibv_send_wr request;
		struct ibv_sge sges[2];

		open_with(IBV_QPT_UC, shared);
		post_two_receives(2 * MTU);
		sges[0] = sges[1] = sim_sge(&sim->a, 0, MTU);
		sges[1].lkey ^= 1;
		request = sim_request(sim, IBV_WR_SEND, sges);
		request.num_sge = 2;
		run(request);
		sim_expect(sim->a.send_cq, IBV_WC_LOC_PROT_ERR);
		cr_assert_eq(sim_modify(&sim->a, resume, IBV_QP_STATE), 0);
		expect_dropped(IBV_WC_REM_INV_REQ_ERR);
		cr_assert_eq(sim_counter(&sim->b, COUNTER_OUT_OF_SEQUENCE), 0);
	}
}

enum write_flaw {
	BAD_KEY,
	BAD_RANGE,
	READ_ONLY,
	PROTECTED,
	WRITE_FLAWS,
};

static void write_with_flaw(enum write_flaw flaw)
{
	uint8_t *page = mmap(NULL, MTU, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct region *region = sim_register(
		&sim->b, (struct region_layout){.address = page,
						.length = MTU,
						.access = flaw == READ_ONLY ? IBV_ACCESS_REMOTE_READ
									    : SIM_ALL_ACCESS});

	if (flaw == PROTECTED)
		cr_assert_eq(mprotect(page, MTU, PROT_READ), 0);
	write_with_immediate(MTU, page + (flaw == BAD_RANGE), region->key ^ (flaw == BAD_KEY));
	cr_assert(!page[0] && !memcmp(page, page + 1, MTU - 1));
	cr_assert_eq(sim_counter(&sim->b, COUNTER_ACCESS_REFUSED), 1);
	sim_deregister(region);
	munmap(page, MTU);
}

Test(receives, a_refused_write_with_immediate_is_a_local_access_error) {
	for (unsigned int i = 0; i < 2 * WRITE_FLAWS; i++) {
		open_with(IBV_QPT_RC, i % 2);
		post_two_receives(0);
		write_with_flaw(i / 2);
		sim_expect(sim->a.send_cq, IBV_WC_REM_ACCESS_ERR);
		expect_failed_through_receive(IBV_WC_LOC_ACCESS_ERR);

		open_with(IBV_QPT_UC, i % 2);
		post_two_receives(8);
		write_with_flaw(i / 2);
		expect_dropped(IBV_WC_LOC_ACCESS_ERR);
	}
}

Test(receives, a_write_needs_its_receive_before_its_key_is_looked_at) {
	open_with(IBV_QPT_RC, false);
	write_with_immediate(8, sim->b.memory, sim->b.region->key ^ 1);
	sim_expect(sim->a.send_cq, IBV_WC_RNR_RETRY_EXC_ERR);
	cr_assert_eq(sim->b.qp->attributes.qp_state, IBV_QPS_RTS);
}

static bool revoke_before_the_last(struct sim_node *node, const struct packet *packet)
{
	if (packet->traits & HAS_IMMEDIATE)
		node->region->access = IBV_ACCESS_LOCAL_WRITE;
	return true;
}

/* Only the last packet shows that there is an immediate. */
Test(receives, a_long_write_has_its_receive_only_at_its_last_packet) {
	for (int shared = 0; shared < 2; shared++) {
		open_with(IBV_QPT_RC, shared);
		post_two_receives(0);
		write_with_immediate(3 * MTU, sim->b.memory, sim->b.region->key ^ 1);
		expect_failed(FIRST, 1U << IBV_EVENT_QP_ACCESS_ERR);

		open_with(IBV_QPT_RC, shared);
		post_two_receives(0);
		sim->b.filter = revoke_before_the_last;
		write_with_immediate(3 * MTU, sim->b.memory, sim->b.region->key);
		sim_expect(sim->a.send_cq, IBV_WC_REM_ACCESS_ERR);
		expect_failed_through_receive(IBV_WC_LOC_ACCESS_ERR);
	}
}

Test(receives, a_key_that_cannot_be_invalidated_fails_the_receive) {
	for (int shared = 0; shared < 2; shared++) {
		open_with(IBV_QPT_RC, shared);
		post_two_receives(0);
		run((struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV,
					 .invalidate_rkey = sim->b.region->key});
		sim_expect(sim->a.send_cq, IBV_WC_REM_ACCESS_ERR);
		expect_failed_through_receive(IBV_WC_REM_INV_REQ_ERR);
	}
}

Test(receives, a_malformed_message_fails_the_receive_that_it_has_taken) {
	static const struct {
		bool after_first; /* it follows a sound SEND First */
		struct packet packet;
	} cases[] = {
		{false, {.opcode = OP_SEND_FIRST, .payload_length = MTU - 4}},
		{false, {.opcode = OP_SEND_ONLY, .payload_length = MTU + 4}},
		{false, {.opcode = OP_WRITE_ONLY_IMMEDIATE, .payload_length = 8, .dma_length = 4}},
		{true, {.opcode = OP_SEND_MIDDLE, .payload_length = MTU - 4}},
		{true, {.opcode = OP_SEND_LAST}},
		{true, {.opcode = OP_SEND_ONLY}},
		{true, {.opcode = OP_WRITE_LAST, .payload_length = 4}},
		{true, {.opcode = OP_READ_REQUEST}},
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
		struct packet packet = cases[i / 2].packet;

		open_with(IBV_QPT_RC, i % 2);
		post_two_receives(4 * MTU);
		packet.psn = cases[i / 2].after_first;
		if (packet.psn)
			sim_inject(&sim->b,
				   (struct packet){.opcode = OP_SEND_FIRST, .payload_length = MTU});
		sim_inject(&sim->b, packet);
		cr_assert_eq(sim->b.qp->responder.syndrome, SYNDROME_NAK_INVALID_REQUEST);
		expect_failed_through_receive(IBV_WC_REM_INV_REQ_ERR);
	}
}
