/* SPDX-License-Identifier: BSD-3-Clause */
/* Each way that a request can fail gives its own status at both ends, and changes no memory. */
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "test/sim/sim.h"

static const enum ibv_wr_opcode remote_opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						    IBV_WR_ATOMIC_FETCH_AND_ADD};
static const unsigned int remote_access[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
					     IBV_ACCESS_REMOTE_ATOMIC};

static struct sim *sim;
static struct ibv_sge sge;

static void open_with(struct sim_options options)
{
	sim = sim_open(options);
	memset(sim->a.memory, 0xa5, SIM_MEMORY);
	sge = sim_sge(&sim->a, 0, 5000);
}

/* The request behind the bad one is flushed. */
static void expect_failure(struct ibv_send_wr request, enum ibv_wc_status status)
{
	request.wr_id = 1;
	request.send_flags = 0;
	sim_post(&sim->a, request);
	request.wr_id = 2;
	sim_post(&sim->a, request);
	sim_run(sim);
	cr_assert_eq(sim_expect(sim->a.send_cq, status).wr_id, 1);
	cr_assert_eq(sim_expect(sim->a.send_cq, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
	cr_assert_eq(sim->a.qp->attributes.qp_state, IBV_QPS_ERR);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_SEND_ERROR), 1);
}

static void expect_responder_failed(enum counter counter, uint32_t events)
{
	cr_assert_eq(sim->b.qp->attributes.qp_state, IBV_QPS_ERR);
	cr_assert_eq(sim_counter(&sim->b, counter), 1);
	cr_assert_eq(sim->b.events, events);
	cr_assert(sim_untouched(&sim->b));
}

static struct ibv_send_wr remote_request(size_t kind, uint64_t address, uint32_t key)
{
	struct ibv_send_wr request = sim_request(sim, remote_opcodes[kind], &sge);

	request.wr.rdma.remote_addr = address;
	if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		sge.length = sizeof(uint64_t);
		request.wr.atomic.rkey = key;
	} else {
		request.wr.rdma.rkey = key;
	}
	return request;
}

enum flaw {
	OLD_KEY,
	OTHER_DOMAIN,
	NO_PERMISSION,
	BEFORE_START,
	PAST_END,
	WRAPS,
	FLAWS
};

static void try_flaw(size_t kind, enum flaw flaw)
{
	struct region_layout layout = {.address = sim->b.memory + 8192, .length = 8188};
	uint64_t start = (uintptr_t)layout.address;
	const uint64_t addresses[FLAWS] = {
		start, start, start, start - 8, start + (kind == 2 ? 8184 : 3192), UINT64_MAX - 7};
	struct pd other = {.keys = sim->b.pd.keys};
	struct region *region;

	layout.iova = start;
	layout.access = SIM_ALL_ACCESS & ~(flaw == NO_PERMISSION ? remote_access[kind] : 0);
	cr_assert_eq(region_create(flaw == OTHER_DOMAIN ? &other : &sim->b.pd, &layout, &region),
		     0);
	expect_failure(remote_request(kind, addresses[flaw], region->key ^ (flaw == OLD_KEY)),
		       IBV_WC_REM_ACCESS_ERR);
	expect_responder_failed(COUNTER_ACCESS_REFUSED, 1U << IBV_EVENT_QP_ACCESS_ERR);
	cr_assert_eq(sim->a.memory[0], 0xa5);
	sim_deregister(region);
}

Test(errors, a_bad_key_range_or_permission_is_an_access_error) {
	for (size_t kind = 0; kind < ARRAY_SIZE(remote_opcodes); kind++) {
		for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
			open_with((struct sim_options){0});
			try_flaw(kind, flaw);
			sim_close(sim);
		}
	}
}

Test(errors, what_the_queue_pair_does_not_enable_is_an_invalid_request) {
	for (size_t kind = 0; kind < ARRAY_SIZE(remote_opcodes); kind++) {
		struct ibv_qp_attr rights = {.qp_access_flags =
						     SIM_ALL_ACCESS & ~remote_access[kind]};

		open_with((struct sim_options){0});
		cr_assert_eq(sim_modify(&sim->b, rights, IBV_QP_ACCESS_FLAGS), 0);
		expect_failure(remote_request(kind, (uintptr_t)sim->b.memory, sim->b.region->key),
			       IBV_WC_REM_INV_REQ_ERR);
		expect_responder_failed(COUNTER_INVALID_REQUEST, 1U << IBV_EVENT_QP_REQ_ERR);
		sim_close(sim);
	}
}

Test(errors, a_responder_that_was_given_no_resources_refuses_reads_and_atomics) {
	for (size_t kind = 1; kind < ARRAY_SIZE(remote_opcodes); kind++) {
		open_with((struct sim_options){0});
		sim->b.qp->attributes.max_dest_rd_atomic = 0;
		expect_failure(remote_request(kind, (uintptr_t)sim->b.memory, sim->b.region->key),
			       IBV_WC_REM_INV_REQ_ERR);
		expect_responder_failed(COUNTER_INVALID_REQUEST, 1U << IBV_EVENT_QP_REQ_ERR);
		sim_close(sim);
	}
}

Test(errors, a_misaligned_atomic_is_an_invalid_request) {
	open_with((struct sim_options){0});
	expect_failure(remote_request(2, (uintptr_t)sim->b.memory + 4, sim->b.region->key),
		       IBV_WC_REM_INV_REQ_ERR);
	expect_responder_failed(COUNTER_INVALID_REQUEST, 1U << IBV_EVENT_QP_REQ_ERR);
	sim_close(sim);
}

Test(errors, memory_that_was_unmapped_is_an_access_error) {
	for (size_t kind = 0; kind < ARRAY_SIZE(remote_opcodes); kind++) {
		void *memory = mmap(NULL, 65536, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		struct region_layout layout = {
			.address = memory, .length = 65536, .access = SIM_ALL_ACCESS};
		struct region *region;

		open_with((struct sim_options){0});
		region = sim_register(&sim->b, layout);
		mprotect(memory, 65536, PROT_NONE);
		expect_failure(remote_request(kind, (uintptr_t)memory, region->key),
			       IBV_WC_REM_ACCESS_ERR);
		sim_deregister(region);
		sim_close(sim);
		munmap(memory, 65536);
	}
}

Test(errors, a_bad_lkey_is_a_local_protection_error) {
	for (size_t kind = 0; kind < ARRAY_SIZE(remote_opcodes); kind++) {
		open_with((struct sim_options){0});
		sge.lkey ^= 0x100;
		expect_failure(remote_request(kind, (uintptr_t)sim->b.memory, sim->b.region->key),
			       IBV_WC_LOC_PROT_ERR);
		sim_close(sim);
	}
}

Test(errors, a_receive_that_is_too_short_fails_both_ends) {
	open_with((struct sim_options){0});
	sim_post_receive(&sim->b, 7, sim_sge(&sim->b, 0, 1000));
	sim_post_receive(&sim->b, 8, sim_sge(&sim->b, 0, 9000));
	expect_failure(sim_request(sim, IBV_WR_SEND, &sge), IBV_WC_REM_INV_REQ_ERR);
	cr_assert_eq(sim_expect(sim->b.receive_cq, IBV_WC_LOC_LEN_ERR).wr_id, 7);
	cr_assert_eq(sim_expect(sim->b.receive_cq, IBV_WC_WR_FLUSH_ERR).wr_id, 8);
	cr_assert_eq(sim_counter(&sim->b, COUNTER_RECEIVE_ERROR), 1);
	expect_responder_failed(COUNTER_RECEIVE_TOO_SHORT, 0);
	sim_close(sim);
}

Test(errors, a_receive_with_a_bad_lkey_is_an_operation_error) {
	open_with((struct sim_options){0});
	sim_post_receive(&sim->b, 7, (struct ibv_sge){(uintptr_t)sim->b.memory, 9000, 12345});
	expect_failure(sim_request(sim, IBV_WR_SEND, &sge), IBV_WC_REM_OP_ERR);
	sim_expect(sim->b.receive_cq, IBV_WC_LOC_PROT_ERR);
	expect_responder_failed(COUNTER_RECEIVE_ERROR, 0);
	sim_close(sim);
}

Test(errors, rnr_retries_run_out) {
	open_with((struct sim_options){.no_rnr_retries = true});
	expect_failure(sim_request(sim, IBV_WR_SEND, &sge), IBV_WC_RNR_RETRY_EXC_ERR);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_RNR_RETRY_EXCEEDED), 1);
	cr_assert_eq(sim->b.qp->attributes.qp_state, IBV_QPS_RTS);
	sim_close(sim);
}

Test(errors, a_receiver_that_is_not_ready_is_tried_with_one_packet) {
	uint64_t before;

	open_with((struct sim_options){0});
	sge.length = SIM_MEMORY;
	sim_post(&sim->a, sim_request(sim, IBV_WR_SEND, &sge));
	sim_run_for(sim, 10 * MILLISECOND);
	before = sim_counter(&sim->b, COUNTER_OUT_OF_SEQUENCE);
	sim_run_for(sim, 10 * MILLISECOND);
	cr_assert_eq(sim_counter(&sim->b, COUNTER_OUT_OF_SEQUENCE), before);
	sim_post_receive(&sim->b, 1, sim_sge(&sim->b, 0, sge.length));
	sim_run(sim);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	sim_close(sim);
}

Test(errors, rnr_retry_7_waits_for_ever_at_the_responders_pace) {
	open_with((struct sim_options){0});
	sim_post(&sim->a, sim_request(sim, IBV_WR_SEND, &sge));
	sim_run_for(sim, SECOND);
	/* Timer code 12 is 0.64 ms. */
	cr_assert_float_eq((double)sim_counter(&sim->a, COUNTER_RNR_NAK), 1000 / 0.64, 10);
	sim_post_receive(&sim->b, 1, sim_sge(&sim->b, 0, sge.length));
	sim_run(sim);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	sim_close(sim);
}

static bool lose_all(struct sim_node *node UNUSED, const struct packet *packet UNUSED)
{
	return false;
}

Test(errors, a_silent_peer_uses_up_the_retries_at_the_timeout) {
	const uint64_t timeout_ns = 4096 << 14;

	open_with((struct sim_options){0});
	sim->b.filter = lose_all;
	expect_failure(sim_request(sim, IBV_WR_RDMA_WRITE, &sge), IBV_WC_RETRY_EXC_ERR);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_ACK_TIMEOUT), 8);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_RETRY_EXCEEDED), 1);
	cr_assert(sim->now_ns >= 8 * timeout_ns && sim->now_ns < 9 * timeout_ns);
	sim_close(sim);
}

Test(errors, patience_outlasts_a_stopped_peer) {
	open_with((struct sim_options){0});
	sim->a.qp->created.patience_ns = 30 * SECOND;
	sim->b.filter = lose_all;
	sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_WRITE, &sge));
	sim_run_for(sim, 20 * SECOND);
	sim->b.filter = NULL;
	sim_run(sim);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	sim_close(sim);
}

Test(errors, malformed_requests_in_sequence_are_invalid) {
	const struct packet packets[] = {
		{.opcode = OP_SEND_MIDDLE, .payload_length = 1024},
		{.opcode = OP_WRITE_LAST, .payload_length = 4},
		{.opcode = OP_WRITE_FIRST, .payload_length = 1020, .dma_length = 2000},
		{.opcode = OP_WRITE_ONLY, .payload_length = 1028, .dma_length = 1028},
		{.opcode = OP_WRITE_ONLY, .payload_length = 8, .dma_length = 4},
		{.opcode = OP_WRITE_FIRST, .payload_length = 1024, .dma_length = 1024},
		{.opcode = OP_READ_REQUEST, .dma_length = MESSAGE_MAX + 1},
		{.opcode = OP_ATOMIC_WRITE, .payload_length = 4, .dma_length = 4},
	};

	for (size_t i = 0; i < ARRAY_SIZE(packets); i++) {
		open_with((struct sim_options){0});
		sim_inject(&sim->b, packets[i]);
		expect_responder_failed(COUNTER_INVALID_REQUEST, 1U << IBV_EVENT_QP_REQ_ERR);
		sim_close(sim);
	}
}

Test(errors, more_reads_than_the_responder_has_room_for_are_invalid) {
	open_with((struct sim_options){0});
	for (uint32_t psn = 0; psn <= LIMIT_READS; psn++) {
		cr_assert_eq(sim->b.qp->attributes.qp_state, IBV_QPS_RTS);
		sim_inject(&sim->b, (struct packet){.opcode = OP_READ_REQUEST, .psn = psn});
	}
	expect_responder_failed(COUNTER_INVALID_REQUEST, 1U << IBV_EVENT_QP_REQ_ERR);
	sim_close(sim);
}

Test(errors, a_response_of_the_wrong_kind_is_a_bad_response) {
	open_with((struct sim_options){0});
	sim->b.filter = lose_all;
	sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_READ, &sge));
	sim_step(sim);
	sim_inject(&sim->a, (struct packet){.opcode = OP_ACKNOWLEDGE, .psn = 500});
	cr_assert_eq(sim_counter(&sim->a, COUNTER_STALE_RESPONSE), 1);
	sim_inject(&sim->a, (struct packet){.opcode = OP_ATOMIC_ACKNOWLEDGE});
	sim_expect(sim->a.send_cq, IBV_WC_BAD_RESP_ERR);
	sim_close(sim);
}

Test(errors, data_that_comes_with_a_nak_is_a_bad_response) {
	for (size_t kind = 1; kind < ARRAY_SIZE(remote_opcodes); kind++) {
		open_with((struct sim_options){.mtu = IBV_MTU_1024});
		sim->b.filter = lose_all;
		sge.length = sizeof(uint64_t);
		sim_post(&sim->a, sim_request(sim, remote_opcodes[kind], &sge));
		sim_step(sim);
		sim_inject(&sim->a, (struct packet){.opcode = kind == 1 ? OP_READ_RESPONSE_ONLY
									: OP_ATOMIC_ACKNOWLEDGE,
						    .payload_length = kind == 1 ? sge.length : 0,
						    .syndrome = SYNDROME_NAK_ACCESS});
		sim_expect(sim->a.send_cq, IBV_WC_BAD_RESP_ERR);
		cr_assert_eq(sim->a.memory[0], 0xa5);
		sim_close(sim);
	}
}

Test(errors, a_late_duplicate_of_a_read_whose_region_has_gone_fails_nothing) {
	for (int selective = 0; selective < 2; selective++) {
		struct packet duplicate = {.opcode = OP_READ_REQUEST, .selective = selective};
		struct region *region;

		open_with((struct sim_options){.mtu = IBV_MTU_1024});
		region = sim_register(&sim->b, (struct region_layout){.address = sim->b.memory,
								      .length = sge.length,
								      .access = SIM_ALL_ACCESS});
		duplicate.address = (uintptr_t)sim->b.memory;
		duplicate.rkey = region->key;
		sim_post(&sim->a, remote_request(1, duplicate.address, duplicate.rkey));
		sim_run(sim);
		sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
		sim_deregister(region);

		/* Under selective repeat, the second is answered beside the first. */
		duplicate.dma_length = 1024;
		for (duplicate.psn = 0; duplicate.psn < 4; duplicate.psn += 3)
			sim_inject(&sim->b, duplicate);
		sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_READ, &sge));
		sim_run(sim);
		sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
		cr_assert_eq(sim_counter(&sim->b, COUNTER_DUPLICATE_REQUEST), 2);
		cr_assert_eq(sim->b.events, 0);
		sim_close(sim);
	}
}

static bool lose_first_response(struct sim_node *node, const struct packet *packet UNUSED)
{
	return node->filter_state++;
}

/* With several parts, the refusal of a later one comes first. */
Test(errors, a_read_whose_region_goes_before_a_lost_response_is_repeated_is_refused) {
	for (unsigned int kind = 0; kind < 4; kind++) {
		struct region *region;

		open_with((struct sim_options){.mtu = IBV_MTU_1024, .go_back_n = kind & 1});
		sge.length = kind & 2 ? SIM_MEMORY : 8;
		region = sim_register(&sim->b, (struct region_layout){.address = sim->b.memory,
								      .length = sge.length,
								      .access = SIM_ALL_ACCESS});
		sim->a.filter = lose_first_response;
		sim_post(&sim->a, remote_request(1, (uintptr_t)sim->b.memory, region->key));
		while (!sim->a.filter_state)
			sim_step(sim);
		sim_deregister(region);
		sim_run(sim);
		sim_expect(sim->a.send_cq, IBV_WC_REM_ACCESS_ERR);
		sim_close(sim);
	}
}

Test(errors, an_overrun_fails_the_queue_and_its_queue_pair) {
	struct ibv_wc completions[4];

	open_with((struct sim_options){.cq_depth = 2});
	for (int i = 0; i < 3; i++)
		sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_WRITE, &sge));
	sim_run(sim);
	cr_assert_eq(sim->a.events, 1U << IBV_EVENT_CQ_ERR | 1U << IBV_EVENT_QP_FATAL);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_CQ_OVERRUN), 1);
	cr_assert_eq(cq_take(sim->a.send_cq, 4, completions, NULL), 2);
	cr_assert_eq(cq_take(sim->a.send_cq, 4, completions, NULL), -EOVERFLOW);
	sim_close(sim);
}
