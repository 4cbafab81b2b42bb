/* SPDX-License-Identifier: BSD-3-Clause */
/* What hardware does at the edges, and what a bad request gets. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <unistd.h>

#include "test/abi/verbs/rig.h"

RIG_SUITE(edges);

Test(edges, a_request_of_no_length_checks_no_key) {
	struct ibv_sge nothing = {1, 0, 0xbad};
	struct end a, b;

	pair_create(&a, &b);
	succeeds(post(a.qp, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE,
						 .sg_list = &nothing,
						 .wr.rdma = {1, 0xbad}}));
	next_success(a.cq, IBV_WC_RDMA_WRITE);
	gives(transfer(&a, IBV_WR_RDMA_READ, 0, 1, 0xbad), IBV_WC_SUCCESS);
	gives(transfer(&a, IBV_WR_RDMA_READ, 1, 1, 0xbad), IBV_WC_REM_ACCESS_ERR);
}

Test(edges, rnr_retry_7_is_for_ever_and_6_is_not) {
	struct end a, b;

	pair_create(&a, &b);
	succeeds(post_send(&a, 0, 8));
	/* The receiver asks for a retry every 10 microseconds. */
	for (int i = 0; i < 5; i++)
		expect_no_completion(a.cq);
	succeeds(post_receive(&b, 0, 8));
	next_success(a.cq, IBV_WC_SEND);

	struct ibv_qp_attr attributes = rig_attributes(IBV_QPS_RTS, 0);

	a = END(0);
	bring_up(a.qp, a.qp->qp_num, IBV_QPS_RTR);
	attributes.rnr_retry = 6;
	succeeds(ibv_modify_qp(a.qp, &attributes, mask_to_reach(IBV_QPT_RC, IBV_QPS_RTS)));
	succeeds(post_send(&a, 0, 8));
	gives(next_completion(a.cq).status, IBV_WC_RNR_RETRY_EXC_ERR);
}

Test(edges, every_outstanding_request_is_flushed_in_order) {
	uint64_t next[2] = {0, 100};
	struct ibv_send_wr unsignalled = {.opcode = IBV_WR_SEND};
	struct ibv_send_wr *bad;
	struct end a, b;

	pair_create(&a, &b);
	for (int i = 0; i < 10; i++) {
		if (i == 8)
			succeeds(move_to(a.qp, IBV_QPS_ERR));
		unsignalled.wr_id = i;
		succeeds(ibv_post_send(a.qp, &unsignalled, &bad));
		succeeds(post_receive(&a, 100 + i, 8));
	}
	for (int i = 0; i < 20; i++) {
		struct ibv_wc completion = next_completion(a.cq);

		gives(completion.status, IBV_WC_WR_FLUSH_ERR);
		gives(completion.qp_num, a.qp->qp_num);
		cr_assert_eq(completion.wr_id, next[completion.wr_id >= 100]++);
	}
	expect_no_completion(a.cq);
}

Test(edges, a_list_is_posted_up_to_its_bad_request) {
	struct ibv_send_wr list[3] = {
		{1, &list[1], .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED},
		{2, &list[2], .opcode = IBV_WR_TSO, .send_flags = IBV_SEND_SIGNALED},
		{3, NULL, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED},
	};
	struct ibv_send_wr *bad;
	struct end a, b;

	pair_create(&a, &b);
	gives(ibv_post_send(a.qp, list, &bad), EINVAL);
	cr_assert_eq(bad, &list[1]);
	gives(next_success(a.cq, IBV_WC_RDMA_WRITE).wr_id, 1);
	expect_no_completion(a.cq);
}

Test(edges, posting_needs_the_right_state_and_type) {
	struct end end = END(0);
	struct end unreliable = END(.qp_type = IBV_QPT_UC);
	struct end datagram = END(.qp_type = IBV_QPT_UD);

	gives(post_receive(&end, 0, 8), EINVAL);
	bring_up(end.qp, end.qp->qp_num, IBV_QPS_RTR);
	gives(post_send(&end, 0, 8), EINVAL);
	bring_up(unreliable.qp, unreliable.qp->qp_num, IBV_QPS_RTS);
	gives(post(unreliable.qp, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ}), EINVAL);
	bring_up(datagram.qp, 0, IBV_QPS_RTS);
	gives(post_send(&datagram, 0, 8), EINVAL);
	refused(ibv_create_qp(pd, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC}), EINVAL);
	refused(ibv_create_qp(pd, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RAW_PACKET}),
		EOPNOTSUPP);
}

static void open_with_log(void)
{
	cr_redirect_stderr();
	setenv("UROCE_LOG", "debug", 1);
}

static void expect_logged(const char *field)
{
	char line[512];

	while (fgets(line, sizeof(line), cr_get_redirected_stderr()))
		if (strstr(line, field))
			return;
	cr_assert_fail("the log does not name %s", field);
}

#define REFUSED_IN(state, field, value)                                                            \
	do {                                                                                       \
		struct ibv_qp *qp = END(0).qp;                                                     \
		struct ibv_qp_attr attributes = rig_attributes(state, qp->qp_num);                 \
                                                                                                   \
		bring_up(qp, qp->qp_num, (state)-1);                                               \
		attributes.field = (value);                                                        \
		gives(ibv_modify_qp(qp, &attributes, mask_to_reach(IBV_QPT_RC, state)), EINVAL);   \
		gives(state_of(qp), (state)-1);                                                    \
	} while (0)

TestSuite(log, .init = open_with_log, .timeout = TEST_SECONDS);

Test(log, a_bad_attribute_is_named_and_changes_nothing, .init = rig_open, .fini = rig_close) {
	static const char *const fields[] = {
		"port_num", "pkey_index", "path_mtu",  "sl 16", "GID index",   "min_rnr_timer",
		"timeout",  "retry_cnt",  "rnr_retry", "cqe",	"max_send_sge"};

	REFUSED_IN(IBV_QPS_INIT, port_num, 2);
	REFUSED_IN(IBV_QPS_INIT, pkey_index, 1);
	REFUSED_IN(IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	REFUSED_IN(IBV_QPS_RTR, ah_attr.sl, 16);
	REFUSED_IN(IBV_QPS_RTR, ah_attr.grh.sgid_index, 200);
	REFUSED_IN(IBV_QPS_RTR, min_rnr_timer, 32);
	REFUSED_IN(IBV_QPS_RTS, timeout, 32);
	REFUSED_IN(IBV_QPS_RTS, retry_cnt, 8);
	REFUSED_IN(IBV_QPS_RTS, rnr_retry, 8);
	refused(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	struct end a, b;
	struct ibv_sge sges[5] = {0};

	pair_create(&a, &b);
	gives(post(a.qp, (struct ibv_send_wr){.sg_list = sges, .num_sge = 5}), EINVAL);
	close(STDERR_FILENO);
	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
		expect_logged(fields[i]);
}

Test(edges, a_transition_needs_its_attributes_and_no_others) {
	struct ibv_qp *qp = END(0).qp;
	struct ibv_qp_attr attributes = rig_attributes(IBV_QPS_INIT, 0);
	int mask = mask_to_reach(IBV_QPT_RC, IBV_QPS_INIT);

	gives(ibv_modify_qp(qp, &attributes, mask & ~IBV_QP_PORT), EINVAL);
	gives(ibv_modify_qp(qp, &attributes, mask | IBV_QP_QKEY), EINVAL);
	gives(move_to(qp, IBV_QPS_RTS), EINVAL);
	gives(qp->state, IBV_QPS_RESET);
}

Test(edges, a_query_gives_back_what_was_set) {
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr created;
	struct end a = END(.sq_sig_all = 1, .qp_context = &attributes, .cap = {5, 6, 2, 3, 100});
	struct end b = END(0);

	join(&a, &b);
	succeeds(ibv_query_qp(a.qp, &attributes, -1, &created));
	cr_assert(created.sq_sig_all && created.qp_context == &attributes &&
		  created.send_cq == a.cq);
	cr_assert(created.cap.max_send_wr >= 5 && created.cap.max_inline_data >= 100);
	gives(attributes.qp_state, IBV_QPS_RTS);
	gives(attributes.dest_qp_num, b.qp->qp_num);
	gives(attributes.path_mtu, IBV_MTU_4096);
	gives(attributes.timeout, 18);
	gives(attributes.qp_access_flags, ACCESS_ALL);
	for (uint32_t i = 0; i < created.cap.max_send_wr; i++)
		succeeds(post_send(&a, i, 0));
	gives(post_send(&a, 0, 0), ENOMEM);
}

Test(edges, a_drained_send_queue_holds_new_requests_until_rts) {
	struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
	struct end a, b;

	pair_create(&a, &b);
	succeeds(post_receive(&b, 1, 8));
	succeeds(post_receive(&b, 2, 8));
	succeeds(post_send(&a, 1, 8));
	next_success(b.cq, IBV_WC_RECV);
	succeeds(ibv_modify_qp(a.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	succeeds(post_send(&a, 2, 8));
	expect_event(IBV_EVENT_SQ_DRAINED, a.qp);
	gives(next_success(a.cq, IBV_WC_SEND).wr_id, 1);
	expect_no_completion(b.cq);
	succeeds(move_to(a.qp, IBV_QPS_RTS));
	gives(next_success(b.cq, IBV_WC_RECV).wr_id, 2);
}

Test(edges, the_first_packet_in_rtr_establishes_the_connection) {
	struct end a = END(0);
	struct end b = END(0);

	bring_up(a.qp, b.qp->qp_num, IBV_QPS_RTS);
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_RTR);
	gives(transfer(&a, IBV_WR_RDMA_WRITE, 0, 0, 0), IBV_WC_SUCCESS);
	expect_event(IBV_EVENT_COMM_EST, b.qp);
}

Test(edges, what_the_adapter_lacks_is_not_supported) {
	struct ibv_qp *qp = END(0).qp;

	gives(ibv_query_ece(qp, &(struct ibv_ece){0}), EOPNOTSUPP);
	gives(ibv_set_ece(qp, &(struct ibv_ece){.vendor_id = 1}), EOPNOTSUPP);
	refused(ibv_import_device(context->cmd_fd), EOPNOTSUPP);
	refused(ibv_import_pd(context, pd->handle), EOPNOTSUPP);
	refused(ibv_reg_dmabuf_mr(pd, 0, 1, 0, 0, 0), EOPNOTSUPP);
	refused(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = 8}), EOPNOTSUPP);
	refused(ibv_create_wq(context, &(struct ibv_wq_init_attr){0}), EOPNOTSUPP);
	refused(ibv_create_flow(qp, &(struct ibv_flow_attr){0}), EOPNOTSUPP);
	gives(ibv_modify_cq(qp->send_cq, &(struct ibv_modify_cq_attr){0}), EOPNOTSUPP);
}
