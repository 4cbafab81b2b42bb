/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion queues: extended polling, resizing, overrun and notification. */
#include "stack/base/clock.h"
#include "test/abi/verbs/rig.h"

RIG_SUITE(completions);

static uint64_t device_clock(void)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};

	succeeds(ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_sec * SECOND + values.raw_clock.tv_nsec;
}

Test(completions, an_extended_queue_has_the_fields_and_the_time_of_arrival) {
	struct ibv_cq_init_attr_ex wanted = {
		.cqe = 4,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
			    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_cq_ex *cq = made(ibv_create_cq_ex(context, &wanted));
	struct ibv_poll_cq_attr plain = {0};
	struct end a = END(0);
	struct end b = END(.send_cq = ibv_cq_ex_to_cq(cq));

	join(&a, &b);
	gives(ibv_start_poll(cq, &plain), ENOENT);
	uint64_t before = device_clock();

	for (int i = 0; i < 2; i++) {
		succeeds(post_receive(&b, i, 100));
		succeeds(post_send(&a, 0, 50 + i));
		next_success(a.cq, IBV_WC_SEND);
	}
	uint64_t after = device_clock();

	succeeds(ibv_start_poll(cq, &plain));
	for (unsigned int i = 0; i < 2; i++) {
		cr_assert(cq->wr_id == i && cq->status == IBV_WC_SUCCESS);
		gives(ibv_wc_read_opcode(cq), IBV_WC_RECV);
		gives(ibv_wc_read_byte_len(cq), 50 + i);
		gives(ibv_wc_read_qp_num(cq), b.qp->qp_num);
		cr_assert(before <= ibv_wc_read_completion_ts(cq) &&
			  ibv_wc_read_completion_ts(cq) <= after);
		cr_assert_leq(
			labs(time(NULL) - (long)(ibv_wc_read_completion_wallclock_ns(cq) / SECOND)),
			5);
		gives(ibv_next_poll(cq), i ? ENOENT : 0);
	}
	ibv_end_poll(cq);
	wanted.wc_flags = IBV_WC_EX_WITH_FLOW_TAG;
	refused(ibv_create_cq_ex(context, &wanted), EOPNOTSUPP);
}

Test(completions, wall_clock_time_is_the_devices_and_one_constant) {
	struct ibv_cq_init_attr_ex wanted = {
		.cqe = 32,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
			    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_cq_ex *cq = made(ibv_create_cq_ex(context, &wanted));
	struct end a = END(.send_cq = ibv_cq_ex_to_cq(cq));
	uint64_t previous_ns = 0;
	uint64_t offset_ns = 0;

	succeeds(move_to(a.qp, IBV_QPS_ERR));
	for (int i = 0; i < 1000; i++) {
		succeeds(post_receive(&a, 0, 8));
		succeeds(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
		uint64_t wallclock_ns = ibv_wc_read_completion_wallclock_ns(cq);

		offset_ns = i ? offset_ns : wallclock_ns - ibv_wc_read_completion_ts(cq);
		gives(wallclock_ns - ibv_wc_read_completion_ts(cq), offset_ns);
		gives(ibv_wc_read_completion_wallclock_ns(cq), wallclock_ns);
		gives(wallclock_ns >= previous_ns, true);
		previous_ns = wallclock_ns;
		ibv_end_poll(cq);
	}
}

/* Each receive posted to a queue pair in error is one completion. */
static void complete(const struct end *end, int first, int count)
{
	for (int i = first; i < first + count; i++)
		succeeds(post_receive(end, i, 0));
}

static struct end broken_end(struct ibv_cq *cq)
{
	struct end end = END(.send_cq = cq, .cap = {1, 1024, 1, 1, 0});

	bring_up(end.qp, 0, IBV_QPS_INIT);
	succeeds(move_to(end.qp, IBV_QPS_ERR));
	return end;
}

Test(completions, resizing_keeps_what_waits) {
	struct end end = broken_end(made(ibv_create_cq(context, 8, NULL, NULL, 0)));

	complete(&end, 0, 8);
	gives(ibv_resize_cq(end.cq, 7), EINVAL);
	succeeds(ibv_resize_cq(end.cq, 500));
	cr_assert_geq(end.cq->cqe, 500);
	complete(&end, 8, 492);
	for (int i = 0; i < 500; i++)
		gives(next_completion(end.cq).wr_id, i);
	succeeds(ibv_resize_cq(end.cq, 1));
}

Test(completions, one_more_than_the_depth_is_an_overrun) {
	struct end end = broken_end(made(ibv_create_cq(context, 8, NULL, NULL, 0)));

	complete(&end, 0, end.cq->cqe);
	cr_assert_not(readable(context->async_fd, 10));
	complete(&end, 0, 1);
	expect_event(IBV_EVENT_CQ_ERR, end.cq);
	for (int i = 0; i < end.cq->cqe; i++)
		gives(next_completion(end.cq).wr_id, i);
	/* Every queue is an extended one here. */
	gives(ibv_start_poll((struct ibv_cq_ex *)end.cq, NULL), EOVERFLOW);
}

Test(completions, an_overrun_can_be_ignored) {
	struct ibv_cq_init_attr_ex wanted = {.cqe = 8,
					     .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					     .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};
	struct end end = broken_end(ibv_cq_ex_to_cq(made(ibv_create_cq_ex(context, &wanted))));

	complete(&end, 0, end.cq->cqe + 5);
	cr_assert_not(readable(context->async_fd, 10));
	gives(next_completion(end.cq).status, IBV_WC_WR_FLUSH_ERR);
}

Test(completions, arming_gives_one_event_and_may_ask_for_a_solicited_one) {
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
	struct end a = END(0);
	struct end b = END(.send_cq = made(ibv_create_cq(context, 8, NULL, channel, 0)));
	struct ibv_cq *cq;
	void *cq_context;

	join(&a, &b);
	succeeds(ibv_req_notify_cq(b.cq, 1));
	for (int i = 0; i < 3; i++) {
		succeeds(post_receive(&b, i, 0));
		succeeds(
			post(a.qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND,
							.send_flags = i ? IBV_SEND_SOLICITED : 0}));
		next_success(a.cq, IBV_WC_SEND);
		if (i == 1)
			succeeds(ibv_get_cq_event(channel, &cq, &cq_context));
		cr_assert_not(readable(channel->fd, 5));
	}
}
