/* SPDX-License-Identifier: BSD-3-Clause */
/* The ibv_wr_* calls. */
#include "test/abi/verbs/rig.h"

/* From the releases of rdma-core that know FLUSH. */
#define WITH_FLUSH (1 << 11)
#define ACCESS_FLUSH_GLOBAL (1 << 8)
#define PLACEMENT_GLOBAL 1
#define WC_FLUSH 8

struct later_qp_ex {
	struct ibv_qp_ex known;
	void (*wr_flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_address,
			 size_t length, uint8_t type, uint8_t level);
};

static struct end a, b;
static struct ibv_qp_ex *qp;

static void open_pair(void)
{
	rig_open();
	a = END(.send_ops_flags =
			(IBV_QP_EX_WITH_TSO - 1) | WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE);
	b = END(0);
	join(&a, &b);
	qp = made(ibv_qp_to_qp_ex(a.qp));
	qp->wr_flags = IBV_SEND_SIGNALED;
}

TestSuite(batch, .init = open_pair, .fini = rig_close, .timeout = TEST_SECONDS);

Test(batch, one_batch_of_many_operations_runs_in_order) {
	static const enum ibv_wc_opcode opcodes[] = {IBV_WC_ATOMIC_WRITE, IBV_WC_FETCH_ADD,
						     IBV_WC_COMP_SWAP,	  IBV_WC_RDMA_READ,
						     IBV_WC_RDMA_WRITE,	  IBV_WC_SEND};
	struct ibv_data_buf parts[] = {{"ab", 2}, {"cde", 3}};
	uint64_t remote = (uintptr_t)b.buffer + 64;
	uint64_t *results = (uint64_t *)a.buffer;
	uint64_t value = 40;

	succeeds(post_receive(&b, 0, 8));
	succeeds(post_receive(&b, 0, 8));
	ibv_wr_start(qp);
	ibv_wr_atomic_write(qp, b.mr->rkey, remote, &value);
	ibv_wr_atomic_fetch_add(qp, b.mr->rkey, remote, 2);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)&results[0], 8);
	ibv_wr_atomic_cmp_swp(qp, b.mr->rkey, remote, 42, 7);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)&results[1], 8);
	ibv_wr_rdma_read(qp, b.mr->rkey, remote);
	ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){sge_of(&a, 16, 3), sge_of(&a, 19, 5)});
	ibv_wr_rdma_write_imm(qp, b.mr->rkey, remote + 8, htobe32(5));
	ibv_wr_set_inline_data(qp, "xyz", 4);
	ibv_wr_send_imm(qp, htobe32(6));
	ibv_wr_set_inline_data_list(qp, 2, parts);
	succeeds(ibv_wr_complete(qp));
	for (int i = 0; i < 6; i++)
		next_success(a.cq, opcodes[i]);
	cr_assert(results[0] == 40 && results[1] == 42 && results[2] == 7);
	gives(be32toh(next_success(b.cq, IBV_WC_RECV_RDMA_WITH_IMM).imm_data), 5);
	gives(be32toh(next_success(b.cq, IBV_WC_RECV).imm_data), 6);
	cr_assert_str_eq((char *)b.buffer, "abcde");
	cr_assert_str_eq((char *)b.buffer + 72, "xyz");
}

static enum ibv_wc_status flush(uint32_t rkey)
{
	ibv_wr_start(qp);
	((struct later_qp_ex *)qp)
		->wr_flush(qp, rkey, (uintptr_t)b.buffer, 64, PLACEMENT_GLOBAL, 0);
	succeeds(ibv_wr_complete(qp));
	struct ibv_wc completion = next_completion(a.cq);

	cr_assert(completion.status || completion.opcode == WC_FLUSH);
	return completion.status;
}

Test(batch, flush_needs_its_own_permission) {
	struct ibv_mr *mr = made(ibv_reg_mr(pd, b.buffer, 64, ACCESS_ALL | ACCESS_FLUSH_GLOBAL));
	struct ibv_qp_attr attributes = {.qp_access_flags = ACCESS_ALL | ACCESS_FLUSH_GLOBAL};

	succeeds(ibv_modify_qp(b.qp, &attributes, IBV_QP_ACCESS_FLAGS));
	gives(flush(mr->rkey), IBV_WC_SUCCESS);
	gives(flush(b.mr->rkey), IBV_WC_REM_ACCESS_ERR);
}

static void start_with_a_good_request(void)
{
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, 0, 0);
}

Test(batch, a_bad_or_abandoned_batch_posts_nothing) {
	start_with_a_good_request();
	ibv_wr_abort(qp);

	start_with_a_good_request();
	ibv_wr_set_inline_data(qp, a.buffer, 4096);
	gives(ibv_wr_complete(qp), ENOMEM);

	start_with_a_good_request();
	ibv_wr_rdma_read(qp, 0, 0);
	ibv_wr_set_inline_data(qp, a.buffer, 8);
	gives(ibv_wr_complete(qp), EINVAL);

	start_with_a_good_request();
	for (int i = 0; i < 100; i++)
		ibv_wr_send(qp);
	gives(ibv_wr_complete(qp), ENOMEM);

	ibv_wr_start(qp);
	ibv_wr_set_sge(qp, 0, 0, 0);
	gives(ibv_wr_complete(qp), EINVAL);

	expect_no_completion(a.cq);
	gives(transfer(&a, IBV_WR_RDMA_WRITE, 0, 0, 0), IBV_WC_SUCCESS);
}

Test(batch, a_datagram_needs_an_address_and_has_only_sends) {
	struct end end = END(.qp_type = IBV_QPT_UD, .send_ops_flags = IBV_QP_EX_WITH_SEND);
	struct ibv_qp_init_attr_ex reading = {
		.send_cq = end.cq,
		.recv_cq = end.cq,
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ,
	};

	refused(ibv_create_qp_ex(context, &reading), EOPNOTSUPP);
	cr_assert_null(ibv_qp_to_qp_ex(b.qp));
	bring_up(end.qp, 0, IBV_QPS_RTS);
	qp = made(ibv_qp_to_qp_ex(end.qp));
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	gives(ibv_wr_complete(qp), EINVAL);
}
