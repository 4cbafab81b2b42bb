/* SPDX-License-Identifier: BSD-3-Clause */
/* UC, UD with multicast, shared receive queues and XRC. */
#include <fcntl.h>

#include "test/abi/verbs/rig.h"

RIG_SUITE(services);

Test(services, uc_drops_a_message_that_finds_no_receive_and_carries_on) {
	struct end a = END(.qp_type = IBV_QPT_UC);
	struct end b = END(.qp_type = IBV_QPT_UC);

	join(&a, &b);
	succeeds(post_send(&a, 0, 10000));
	next_success(a.cq, IBV_WC_SEND);
	/* Once a later WRITE has landed, the message has come and gone. */
	a.buffer[0] = 1;
	gives(transfer(&a, IBV_WR_RDMA_WRITE, 1, (uintptr_t)b.buffer, b.mr->rkey), IBV_WC_SUCCESS);
	while (!__atomic_load_n(b.buffer, __ATOMIC_ACQUIRE))
		expect_no_completion(b.cq);
	fill_pattern(a.buffer, 20000, 3);
	succeeds(post_receive(&b, 0, BUFFER_BYTES));
	succeeds(post_send(&a, 0, 20000));
	gives(next_success(b.cq, IBV_WC_RECV).byte_len, 20000);
	cr_assert_arr_eq(a.buffer, b.buffer, 20000);
}

static struct end datagram_end(void)
{
	struct end end = END(.qp_type = IBV_QPT_UD);

	bring_up(end.qp, 0, IBV_QPS_RTS);
	succeeds(post_receive(&end, 0, BUFFER_BYTES));
	return end;
}

static void send_datagram(const struct end *from, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct ibv_sge sge = sge_of(from, 1000, 8);

	succeeds(post(from->qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND,
						     .sg_list = &sge,
						     .wr.ud = {ah, qpn, qkey}}));
	next_success(from->cq, IBV_WC_SEND);
}

Test(services, a_datagram_can_be_answered_from_its_completion) {
	struct ibv_ah_attr address = own_address();
	struct ibv_ah_attr back;
	struct ibv_port_attr port;
	uint16_t vlan = 0;
	struct end a = datagram_end();
	struct end b = datagram_end();

	address.grh.traffic_class = 104;
	struct ibv_ah *ah = made(ibv_create_ah(pd, &address));

	send_datagram(&a, ah, b.qp->qp_num, QKEY + 1);
	send_datagram(&a, ah, b.qp->qp_num, QKEY);
	struct ibv_wc arrival = next_success(b.cq, IBV_WC_RECV);
	struct ibv_grh *grh = (struct ibv_grh *)b.buffer;

	gives(arrival.byte_len, GRH_BYTES + 8);
	succeeds(ibv_query_port(context, 1, &port));
	gives(port.qkey_viol_cntr, 1);
	succeeds(ibv_init_ah_from_wc(context, 1, &arrival, grh, &back));
	gives(back.grh.traffic_class & ~3, 104);
	succeeds(
		ibv_resolve_eth_l2_from_gid(context, &back, (uint8_t[ETHERNET_LL_SIZE]){0}, &vlan));
	gives(vlan, 0xffff);
	send_datagram(&b, made(ibv_create_ah_from_wc(pd, &arrival, grh, 1)), arrival.src_qp, QKEY);
	gives(next_success(a.cq, IBV_WC_RECV).src_qp, b.qp->qp_num);
}

Test(services, a_multicast_reaches_each_member_once) {
	struct ibv_ah_attr address = own_address();
	union ibv_gid *group = &address.grh.dgid;
	struct end ends[] = {datagram_end(), datagram_end(), datagram_end()};

	*group = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 239, 2, 3, 4}};
	succeeds(ibv_attach_mcast(ends[1].qp, group, 0));
	for (int twice = 0; twice < 2; twice++)
		succeeds(ibv_attach_mcast(ends[2].qp, group, 0));
	succeeds(post_receive(&ends[2], 0, BUFFER_BYTES));
	send_datagram(&ends[0], made(ibv_create_ah(pd, &address)), 0xffffff, QKEY);
	next_success(ends[1].cq, IBV_WC_RECV);
	next_success(ends[2].cq, IBV_WC_RECV);
	expect_no_completion(ends[2].cq);
	expect_no_completion(ends[0].cq);
	gives(ibv_destroy_qp(ends[1].qp), EBUSY);
	succeeds(ibv_detach_mcast(ends[1].qp, group, 0));
	gives(ibv_detach_mcast(ends[1].qp, group, 0), EINVAL);
	succeeds(ibv_destroy_qp(ends[1].qp));
	gives(ibv_attach_mcast(END(0).qp, group, 0), EINVAL);
}

Test(services, a_shared_queue_grows_warns_at_its_limit_and_names_its_last_request) {
	struct ibv_srq *srq =
		made(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {2, 1, 0}}));
	struct ibv_srq_attr attributes = {.max_wr = 8, .srq_limit = 7};
	struct end a = END(0);
	struct end b = END(.srq = srq);

	join(&a, &b);
	gives(post_receive(&b, 0, 8), EINVAL);
	for (int i = 0; i < 8; i++) {
		if (i == 2)
			succeeds(ibv_modify_srq(srq, &attributes, IBV_SRQ_MAX_WR));
		succeeds(post_shared_receive(srq, &b, i));
	}
	gives(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 4}, IBV_SRQ_MAX_WR), EINVAL);
	succeeds(ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT));
	for (int i = 0; i < 3; i++) {
		succeeds(post_send(&a, 0, 8));
		gives(next_success(b.cq, IBV_WC_RECV).wr_id, i);
		if (i == 1)
			expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
		cr_assert_not(readable(context->async_fd, 0));
	}
	succeeds(ibv_query_srq(srq, &attributes));
	cr_assert(attributes.srq_limit == 0 && attributes.max_wr >= 8);
	succeeds(move_to(b.qp, IBV_QPS_ERR));
	expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, b.qp);
	expect_no_completion(b.cq);
}

static struct ibv_xrcd *open_domain(int fd, int flags)
{
	return ibv_open_xrcd(context,
			     &(struct ibv_xrcd_init_attr){
				     IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags});
}

Test(services, an_xrc_domain_is_found_by_its_file) {
	int fd = fileno(made(tmpfile()));

	refused(open_domain(fd, 0), ENOENT);
	struct ibv_xrcd *first = made(open_domain(fd, O_CREAT | O_EXCL));
	struct ibv_xrcd *second = made(open_domain(fd, 0));

	refused(open_domain(fd, O_CREAT | O_EXCL), EEXIST);
	succeeds(ibv_close_xrcd(first));
	succeeds(ibv_close_xrcd(made(open_domain(fd, 0))));
	succeeds(ibv_close_xrcd(second));
	refused(open_domain(fd, 0), ENOENT);
	refused(open_domain(-1, 0), EINVAL);
}

/* Returns the number of a new XRC SRQ with one receive, which completes on `end`'s queue. */
static struct ibv_srq *create_xrc_srq(struct ibv_xrcd *xrcd, const struct end *end)
{
	struct ibv_srq_init_attr_ex wanted = {
		.attr = {4, 1, 0},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.xrcd = xrcd,
		.cq = end->cq,
	};

	return made(ibv_create_srq_ex(context, &wanted));
}

static uint32_t add_xrc_srq(struct ibv_xrcd *xrcd, const struct end *end)
{
	struct ibv_srq *srq = create_xrc_srq(xrcd, end);
	uint32_t number;

	succeeds(post_shared_receive(srq, end, 0));
	succeeds(ibv_get_srq_num(srq, &number));
	return number;
}

Test(services, a_message_for_a_destroyed_xrc_queue_does_not_reach_the_next) {
	struct ibv_xrcd *xrcd = made(open_domain(-1, O_CREAT));
	struct ibv_qp *target = made(ibv_create_qp_ex(
		context, &(struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_XRC_RECV,
						       .comp_mask = IBV_QP_INIT_ATTR_XRCD,
						       .xrcd = xrcd}));
	struct end sender = END(.qp_type = IBV_QPT_XRC_SEND);
	struct end receiver = END(0);
	struct ibv_srq *old = create_xrc_srq(xrcd, &receiver);
	struct ibv_send_wr request = {.opcode = IBV_WR_SEND};

	bring_up(target, sender.qp->qp_num, IBV_QPS_RTR);
	bring_up(sender.qp, target->qp_num, IBV_QPS_RTS);
	succeeds(ibv_get_srq_num(old, &request.qp_type.xrc.remote_srqn));
	succeeds(ibv_destroy_srq(old));
	add_xrc_srq(xrcd, &receiver);
	succeeds(post(sender.qp, request));
	gives(next_completion(sender.cq).status, IBV_WC_REM_INV_REQ_ERR);
	expect_no_completion(receiver.cq);
}

Test(services, xrc_reaches_many_queues_and_outlives_its_first_handle) {
	struct ibv_xrcd *xrcd = made(open_domain(-1, O_CREAT));
	struct ibv_qp_init_attr_ex wanted = {
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
	struct ibv_qp *created = made(ibv_create_qp_ex(context, &wanted));
	struct ibv_qp_open_attr same = {IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						IBV_QP_OPEN_ATTR_TYPE,
					created->qp_num, xrcd, NULL, IBV_QPT_XRC_RECV};
	struct ibv_qp *opened = made(ibv_open_qp(context, &same));
	struct end sender = END(.qp_type = IBV_QPT_XRC_SEND);

	succeeds(ibv_destroy_qp(created));
	gives(ibv_close_xrcd(xrcd), EBUSY);
	bring_up(opened, sender.qp->qp_num, IBV_QPS_RTR);
	bring_up(sender.qp, opened->qp_num, IBV_QPS_RTS);
	for (uint32_t length = 1; length <= 3; length++) {
		struct end receiver = END(0);
		struct ibv_sge sge = sge_of(&sender, 0, length);

		succeeds(post(sender.qp,
			      (struct ibv_send_wr){.opcode = IBV_WR_SEND,
						   .sg_list = &sge,
						   .qp_type.xrc = {add_xrc_srq(xrcd, &receiver)}}));
		gives(next_success(receiver.cq, IBV_WC_RECV).byte_len, length);
	}
	expect_event(IBV_EVENT_COMM_EST, opened);
	gives(post(opened, (struct ibv_send_wr){.opcode = IBV_WR_SEND}), EINVAL);
	succeeds(ibv_destroy_qp(opened));
	refused(ibv_open_qp(context, &same), EINVAL);
}
