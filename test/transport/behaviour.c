/* SPDX-License-Identifier: BSD-3-Clause */
/* What a program can count on when nothing is wrong: states, flags, ordering and ACKs. */
#include <criterion/criterion.h>

#include "stack/transport/destination.h"
#include "test/sim/sim.h"

static int move_to(struct sim_node *node, enum ibv_qp_state state)
{
	return sim_modify(node, (struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

Test(behaviour, attribute_rules_are_those_of_the_specification) {
	const int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	struct sim *sim = sim_open((struct sim_options){0});

	cr_assert_eq(move_to(&sim->a, IBV_QPS_RTR), -EINVAL);
	cr_assert_eq(move_to(&sim->a, IBV_QPS_SQE), -EINVAL);
	cr_assert_eq(move_to(&sim->a, IBV_QPS_RESET), 0);
	cr_assert_eq(move_to(&sim->a, IBV_QPS_RTS), -EINVAL);
	for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_RATE_LIMIT; bit <<= 1)
		cr_assert_eq(sim_modify(&sim->a, attributes, init ^ bit), -EINVAL, "bit %#x", bit);
	attributes.port_num = 2;
	cr_assert_eq(sim_modify(&sim->a, attributes, init), -EINVAL);
	cr_assert_eq(sim->a.qp->attributes.qp_state, IBV_QPS_RESET);
	attributes.port_num = 1;
	cr_assert_eq(sim_modify(&sim->a, attributes, init), 0);
	sim_inject(&sim->a, (struct packet){.opcode = OP_SEND_ONLY});
	cr_assert_eq(sim_counter(&sim->a, COUNTER_BAD_STATE), 1);
	sim_close(sim);
}

Test(behaviour, the_error_state_flushes_in_order_and_goes_on_flushing) {
	struct sim *sim = sim_open((struct sim_options){0});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 8);
	struct ibv_send_wr request = sim_request(sim, IBV_WR_SEND, &sge);

	request.send_flags = 0;
	for (request.wr_id = 0; request.wr_id < 6; request.wr_id++) {
		sim_post(&sim->a, request);
		sim_post_receive(&sim->a, request.wr_id, sge);
		sim_step(sim);
		if (request.wr_id == 3)
			cr_assert_eq(move_to(&sim->a, IBV_QPS_ERR), 0);
	}
	for (uint64_t id = 0; id < 6; id++) {
		cr_assert_eq(sim_expect(sim->a.send_cq, IBV_WC_WR_FLUSH_ERR).wr_id, id);
		cr_assert_eq(sim_expect(sim->a.receive_cq, IBV_WC_WR_FLUSH_ERR).wr_id, id);
	}
	sim_close(sim);
}

Test(behaviour, a_send_slot_is_free_only_once_a_completion_is_polled) {
	struct sim *sim = sim_open((struct sim_options){0});
	struct send_queue *queue = &sim->a.qp->send_queue;
	struct ibv_sge sge = sim_sge(&sim->a, 0, 8);
	struct ibv_send_wr request = sim_request(sim, IBV_WR_RDMA_WRITE, &sge);
	struct ibv_send_wr *bad = NULL;

	for (uint32_t i = 1; i <= queue->depth; i++) {
		request.send_flags = i == queue->depth ? IBV_SEND_SIGNALED : 0;
		sim_post(&sim->a, request);
	}
	sim_run(sim);
	cr_assert_eq(send_queue_post(queue, &request, &bad), -ENOMEM);
	cr_assert_eq(bad, &request);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	cr_assert(cq_looks_empty(sim->a.send_cq));
	cr_assert_eq(send_queue_post(queue, &request, &bad), 0);
	cr_assert_leq(sim_counter(&sim->b, COUNTER_SENT_PACKETS), queue->depth / 8,
		      "ACKs were not coalesced");
	sim_close(sim);
}

Test(behaviour, a_request_of_no_bytes_checks_no_key) {
	struct sim *sim = sim_open((struct sim_options){0});
	struct ibv_sge sge = {.lkey = 1};

	for (int read = 0; read < 2; read++) {
		struct ibv_send_wr request =
			sim_request(sim, read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, &sge);

		request.wr.rdma.rkey = 1;
		sim_post(&sim->a, request);
		sim_run(sim);
		sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	}
	sim_close(sim);
}

Test(behaviour, a_fence_waits_for_the_read_before_it) {
	struct sim *sim = sim_open((struct sim_options){0});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 100000);
	struct ibv_send_wr echo = sim_request(sim, IBV_WR_RDMA_WRITE, &sge);

	memset(sim->b.memory, 0x5a, sge.length);
	echo.wr.rdma.remote_addr += sge.length;
	echo.send_flags |= IBV_SEND_FENCE;
	sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_READ, &sge));
	sim_post(&sim->a, echo);
	sim_run(sim);
	cr_assert_arr_eq(sim->b.memory + sge.length, sim->b.memory, sge.length);
	sim_close(sim);
}

Test(behaviour, a_solicited_arming_ignores_other_messages_and_fires_once) {
	struct sim *sim = sim_open((struct sim_options){0});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 3000);
	struct ibv_send_wr request = sim_request(sim, IBV_WR_SEND, &sge);
	const uint32_t expected[] = {0, 1, 1};

	cq_arm(sim->b.receive_cq, true);
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
		sim_post_receive(&sim->b, i, sim_sge(&sim->b, 0, 3000));
		sim_post(&sim->a, request);
		sim_run(sim);
		cr_assert_eq(sim->b.notifications, expected[i]);
		request.send_flags |= IBV_SEND_SOLICITED;
	}
	sim_close(sim);
}

Test(behaviour, draining_finishes_what_has_started_and_holds_the_rest) {
	struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = true};
	struct sim *sim = sim_open((struct sim_options){0});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 200000);

	sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_WRITE, &sge));
	sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_WRITE, &sge));
	sim_step(sim);
	cr_assert_eq(sim_modify(&sim->a, drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	cr_assert_eq(sim->a.events, 0);
	sim_run(sim);
	cr_assert_eq(sim->a.events, 1U << IBV_EVENT_SQ_DRAINED);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	cr_assert(cq_looks_empty(sim->a.send_cq));
	cr_assert_eq(move_to(&sim->a, IBV_QPS_RTS), 0);
	sim_run(sim);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	sim_close(sim);
}

static bool lose_first(struct sim_node *node, const struct packet *packet UNUSED)
{
	return node->filter_state++;
}

Test(behaviour, an_atomic_whose_answer_was_lost_is_answered_again_but_not_run_again) {
	struct sim *sim = sim_open((struct sim_options){0});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 8);

	*(uint64_t *)sim->b.memory = 41;
	sim->a.filter = lose_first;
	sim_post(&sim->a, sim_request(sim, IBV_WR_ATOMIC_FETCH_AND_ADD, &sge));
	sim_run(sim);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	cr_assert_eq(*(uint64_t *)sim->a.memory, 41);
	cr_assert_eq(*(uint64_t *)sim->b.memory, 42);
	cr_assert_eq(sim_counter(&sim->b, COUNTER_DUPLICATE_REQUEST), 1);
	sim_close(sim);
}

Test(behaviour, a_sender_stays_within_the_links_window) {
	struct sim *sim = sim_open((struct sim_options){.link_window = 20});
	struct ibv_sge sge = sim_sge(&sim->a, 0, SIM_MEMORY);
	uint32_t most = 0;

	sim_post(&sim->a, sim_request(sim, IBV_WR_RDMA_WRITE, &sge));
	while (sim_step(sim))
		most = MAX(most, destination_in_flight(sim->a.qp->destination));
	cr_assert_eq(most, 20);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_RESENT_PACKETS), 0);
	cr_assert_gt(sim->a.qp->requester.round_trip_ns, 0);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	sim_close(sim);
}

/* `b` writes and then `a` does. Returns whether `b` kept its ACK back. */
static bool converse(struct sim *sim)
{
	struct ibv_sge none = {0};
	struct ibv_send_wr request = sim_request(sim, IBV_WR_RDMA_WRITE, &none);

	request.send_flags = 0;
	sim_post(&sim->b, request);
	sim_step(sim);
	sim_post(&sim->a, request);
	sim_step(sim);
	return sim->b.qp->responder.ack_held;
}

Test(behaviour, an_ack_waits_for_a_reply_only_while_that_pays) {
	struct sim *sim = sim_open((struct sim_options){.ack_hold_ns = 10000});
	unsigned int held = 0;

	for (int i = 0; i < 10; i++)
		cr_assert(converse(sim));
	for (int i = 0; i < 32; i++) {
		sim_run(sim);
		held += converse(sim);
	}
	cr_assert_eq(held, 5, "%u were held", held);
	cr_assert_eq(sim_counter(&sim->a, COUNTER_RESENT_PACKETS), 0);
	sim_close(sim);
}

Test(behaviour, uc_drops_a_damaged_message_and_keeps_its_receive) {
	struct sim *sim = sim_open((struct sim_options){.type = IBV_QPT_UC});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 3000);

	sim->b.filter = lose_first;
	sim_post_receive(&sim->b, 9, sim_sge(&sim->b, 0, 3000));
	sim_post(&sim->a, sim_request(sim, IBV_WR_SEND, &sge));
	sge.length = 2500;
	sim_post(&sim->a, sim_request(sim, IBV_WR_SEND, &sge));
	sim_run(sim);
	cr_assert_eq(sim_expect(sim->b.receive_cq, IBV_WC_SUCCESS).byte_len, 2500);
	cr_assert_eq(sim_counter(&sim->b, COUNTER_SENT_PACKETS), 0);
	sim_close(sim);
}

Test(behaviour, a_datagram_needs_the_qkey_and_comes_after_its_ip_header) {
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct sim *sim = sim_open((struct sim_options){.type = IBV_QPT_UD, .ipv6 = ipv6});
		struct ibv_sge sge = sim_sge(&sim->a, 0, 5);
		struct ibv_send_wr request = sim_request(sim, IBV_WR_SEND, &sge);
		struct ibv_wc arrival;

		memcpy(sim->a.memory, "data", sge.length);
		sim_post_receive(&sim->b, 1, sim_sge(&sim->b, 0, 100));
		request.wr.ud.remote_qkey++;
		sim_post(&sim->a, request);
		request.wr.ud.remote_qkey = 0x80000000;
		sim_post(&sim->a, request);
		sim_run(sim);
		arrival = sim_expect(sim->b.receive_cq, IBV_WC_SUCCESS);
		cr_assert_eq(sim_counter(&sim->b, COUNTER_BAD_QKEY), 1);
		cr_assert_eq(arrival.byte_len, GRH_LENGTH + sge.length);
		cr_assert_eq(arrival.src_qp, sim->a.qp->qpn);
		cr_assert_eq(arrival.wc_flags, IBV_WC_GRH);
		cr_assert_eq(sim->b.memory[ipv6 ? 0 : 20], ipv6 ? 0x60 : 0x45);
		cr_assert_str_eq((char *)sim->b.memory + GRH_LENGTH, "data");
		sim_close(sim);
	}
}
