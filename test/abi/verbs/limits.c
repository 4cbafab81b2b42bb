/* SPDX-License-Identifier: BSD-3-Clause */
/* Every limit that the device reports can be reached, and one more is refused. */
#include "test/abi/verbs/rig.h"

#define INLINE_PROMISED 1024

RIG_SUITE(limits);

static struct ibv_device_attr device(void)
{
	struct ibv_device_attr attributes;

	succeeds(ibv_query_device(context, &attributes));
	return attributes;
}

static void fill(int limit, void *(*create)(void))
{
	for (int i = 0; i < limit; i++)
		made(create());
	refused(create(), ENOMEM);
}

static void *one_pd(void)
{
	return ibv_alloc_pd(context);
}

static void *one_cq(void)
{
	return ibv_create_cq(context, 1, NULL, NULL, 0);
}

static void *one_mr(void)
{
	return ibv_reg_mr(pd, &pd, 1, IBV_ACCESS_ON_DEMAND);
}

static void *one_mw(void)
{
	return ibv_alloc_mw(pd, IBV_MW_TYPE_2);
}

static void *one_ah(void)
{
	struct ibv_ah_attr address = own_address();

	return ibv_create_ah(pd, &address);
}

static struct ibv_srq *srq_of(int depth, int entries)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {depth, entries, 0}});
}

static void *one_srq(void)
{
	return srq_of(1, 1);
}

static struct ibv_qp *qp_with(struct ibv_qp_cap capacity)
{
	static struct ibv_cq *cq;

	cq = cq ? cq : made(one_cq());
	return ibv_create_qp(
		pd, &(struct ibv_qp_init_attr){
			    .send_cq = cq, .recv_cq = cq, .cap = capacity, .qp_type = IBV_QPT_RC});
}

Test(limits, protection_domains_and_a_freed_one_makes_room) {
	fill(device().max_pd - 1, one_pd);
	succeeds(ibv_dealloc_pd(pd));
	fill(1, one_pd);
}

Test(limits, regions_and_windows_together) {
	fill(device().max_mr, one_mr);
	fill(device().max_mw, one_mw);
}

Test(limits, completion_queues) {
	fill(device().max_cq, one_cq);
}

Test(limits, address_handles) {
	fill(device().max_ah, one_ah);
}

Test(limits, shared_receive_queues) {
	fill(device().max_srq, one_srq);
}

/* ASan would need gigabytes more for these, and sees the same code in the other cases. */
#ifndef __SANITIZE_ADDRESS__
static void *one_qp(void)
{
	return qp_with((struct ibv_qp_cap){1, 1, 1, 1, 0});
}

Test(limits, queue_pairs) {
	fill(device().max_qp, one_qp);
}
#endif

Test(limits, completion_queue_depth) {
	int most = device().max_cqe;
	struct ibv_cq *cq = made(ibv_create_cq(context, most, NULL, NULL, 0));

	cr_assert_geq(cq->cqe, most);
	gives(ibv_resize_cq(cq, most + 1), EINVAL);
	refused(ibv_create_cq(context, most + 1, NULL, NULL, 0), EINVAL);
	refused(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	refused(ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
	refused(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
}

Test(limits, queue_depth) {
	uint32_t most = device().max_qp_wr;
	struct end a = END(.cap = {most, most, 1, 1, 0});
	struct end b = END(.cap = {most, most, 1, 1, 0});

	join(&a, &b);
	for (uint32_t i = 0; i < most; i++)
		succeeds(post_receive(&b, i, 8));
	gives(post_receive(&b, 0, 8), ENOMEM);
	for (uint32_t i = 0; i < most; i++)
		succeeds(post_send(&a, i, 8));
	gives(post_send(&a, 0, 8), ENOMEM);
	for (uint32_t i = 0; i < most; i++) {
		gives(next_success(b.cq, IBV_WC_RECV).wr_id, i);
		gives(next_success(a.cq, IBV_WC_SEND).wr_id, i);
	}
	refused(qp_with((struct ibv_qp_cap){most + 1, 1, 1, 1, 0}), EINVAL);
	refused(qp_with((struct ibv_qp_cap){1, most + 1, 1, 1, 0}), EINVAL);
}

Test(limits, shared_queue_depth_and_entries) {
	int most = device().max_srq_wr;
	struct ibv_srq *srq = made(srq_of(most, device().max_srq_sge));
	struct end end = END(.srq = srq);

	for (int i = 0; i < most; i++)
		succeeds(post_shared_receive(srq, &end, i));
	gives(post_shared_receive(srq, &end, 0), ENOMEM);
	refused(srq_of(most + 1, 1), EINVAL);
	refused(srq_of(1, device().max_srq_sge + 1), EINVAL);
}

Test(limits, scatter_gather_entries) {
	const int most = device().max_sge;
	struct end a = END(.cap = {1, 1, most, most, 0});
	struct end b = END(.cap = {1, 1, most, most, 0});
	struct ibv_sge from[most + 1];
	struct ibv_sge to[most + 1];
	struct ibv_recv_wr receive = {.sg_list = to, .num_sge = most + 1};
	struct ibv_recv_wr *bad;

	join(&a, &b);
	fill_pattern(a.buffer, BUFFER_BYTES, 0);
	for (int i = 0; i <= most; i++) {
		from[i] = sge_of(&a, i * 300, 300);
		to[i] = sge_of(&b, (most - i) * 300, 300);
	}
	gives(ibv_post_recv(b.qp, &receive, &bad), EINVAL);
	receive.num_sge = most;
	succeeds(ibv_post_recv(b.qp, &receive, &bad));
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .sg_list = from, .num_sge = most + 1};

	gives(post(a.qp, send), EINVAL);
	send.num_sge = most;
	succeeds(post(a.qp, send));
	gives(next_success(b.cq, IBV_WC_RECV).byte_len, most * 300);
	for (int i = 0; i < most; i++)
		cr_assert_arr_eq(a.buffer + i * 300, b.buffer + (most - i) * 300, 300);
	refused(qp_with((struct ibv_qp_cap){1, 1, most + 1, 1, 0}), EINVAL);
	refused(qp_with((struct ibv_qp_cap){1, 1, 1, most + 1, 0}), EINVAL);
}

Test(limits, inline_data_needs_no_key_and_is_copied_at_once) {
	uint8_t bytes[INLINE_PROMISED + 1];
	struct end a = END(.cap = {1, 1, 1, 1, INLINE_PROMISED});
	struct end b = END(0);
	struct ibv_sge sge = {(uintptr_t)bytes, sizeof(bytes), 0xbad};
	struct ibv_send_wr send = {
		.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE, .sg_list = &sge};

	join(&a, &b);
	gives(post(a.qp, send), ENOMEM);
	sge.length = INLINE_PROMISED;
	fill_pattern(bytes, sizeof(bytes), 1);
	succeeds(post(a.qp, send));
	memset(bytes, 0, sizeof(bytes));
	succeeds(post_receive(&b, 0, BUFFER_BYTES));
	gives(next_success(b.cq, IBV_WC_RECV).byte_len, INLINE_PROMISED);
	fill_pattern(bytes, sizeof(bytes), 1);
	cr_assert_arr_eq(b.buffer, bytes, INLINE_PROMISED);
	refused(qp_with((struct ibv_qp_cap){1, 1, 1, 1, INLINE_PROMISED + 1}), EINVAL);
}

Test(limits, reads_in_flight) {
	struct end end = END(0);
	struct ibv_qp_attr attributes = rig_attributes(IBV_QPS_RTR, end.qp->qp_num);

	bring_up(end.qp, 0, IBV_QPS_INIT);
	attributes.max_dest_rd_atomic = device().max_qp_rd_atom + 1;
	gives(ibv_modify_qp(end.qp, &attributes, mask_to_reach(IBV_QPT_RC, IBV_QPS_RTR)), EINVAL);
	attributes.max_dest_rd_atomic--;
	succeeds(ibv_modify_qp(end.qp, &attributes, mask_to_reach(IBV_QPT_RC, IBV_QPS_RTR)));
	attributes.qp_state = IBV_QPS_RTS;
	attributes.max_rd_atomic = device().max_qp_init_rd_atom + 1;
	gives(ibv_modify_qp(end.qp, &attributes, mask_to_reach(IBV_QPT_RC, IBV_QPS_RTS)), EINVAL);
	attributes.max_rd_atomic--;
	succeeds(ibv_modify_qp(end.qp, &attributes, mask_to_reach(IBV_QPT_RC, IBV_QPS_RTS)));
}

Test(limits, message_size) {
	struct ibv_port_attr port;
	struct end a, b;

	succeeds(ibv_query_port(context, 1, &port));
	pair_create(&a, &b);
	/* The null region stands in for two buffers of that size. */
	a.mr = b.mr = made(ibv_alloc_null_mr(pd));
	succeeds(post_receive(&b, 0, port.max_msg_sz));
	succeeds(post_send(&a, 0, port.max_msg_sz));
	gives(next_success(b.cq, IBV_WC_RECV).byte_len, port.max_msg_sz);
	next_success(a.cq, IBV_WC_SEND);
	succeeds(post_send(&a, 0, port.max_msg_sz + 1));
	gives(next_completion(a.cq).status, IBV_WC_LOC_LEN_ERR);
}

static int attach(struct ibv_qp *qp, int group)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, 0xff, 239, 1, group >> 8, group & 0xff}};

	return ibv_attach_mcast(qp, &gid, 0);
}

Test(limits, multicast_groups_and_their_members) {
	struct ibv_device_attr most = device();

	gives(most.max_total_mcast_qp_attach, most.max_mcast_grp * most.max_mcast_qp_attach);
	for (int member = 0; member < most.max_mcast_qp_attach; member++) {
		struct ibv_qp *qp = END(.qp_type = IBV_QPT_UD).qp;

		for (int group = 0; group < most.max_mcast_grp; group++)
			succeeds(attach(qp, group));
		gives(attach(qp, most.max_mcast_grp), ENOMEM);
	}
	gives(attach(END(.qp_type = IBV_QPT_UD).qp, 0), ENOMEM);
}
