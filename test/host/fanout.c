/* SPDX-License-Identifier: BSD-3-Clause */
/* The test holds a lease, and so stands for another process that a datagram is for. */
#include <criterion/criterion.h>

#include "drivers/shm/shm.h"
#include "stack/adapter/adapter.h"
#include "stack/engine/engines.h"
#include "stack/host/gsi.h"
#include "stack/ipc/socket.h"
#include "stack/net/port.h"
#include "test/lab/masks.h"

static uint32_t block;
static int lease;
static struct pd *pd;
static struct cq *completions;
static unsigned int frames_at_completion;

static uint32_t steer_to_lease(const uint8_t mad[MAD_LENGTH] UNUSED)
{
	return block << QPN_BLOCK_BITS;
}

/* From this moment on, another thread can poll the completion and end the process. */
static void look_at_ring(void *context UNUSED)
{
	struct shm_end end = {.connection = host_accept(lease, &(struct ucred){0})};
	struct link_rx *link;
	struct frame frame;

	if (end.connection < 0 || shm_rx_open(&end, &link))
		return;
	frames_at_completion = link->ops->receive(link, &frame, 1);
	link->ops->close(link);
}

static struct qp *open_qp(void)
{
	struct cq_attributes cq = {.depth = 1, .notifier.completion = look_at_ring};
	struct qp_attributes wanted = {
		.type = IBV_QPT_UD, .capacity = {1, 1, 1, 1, MAD_LENGTH}, .signal_all = true};
	struct ibv_qp_attr attributes = {.port_num = 1, .qkey = QKEY_GSI};
	struct qp *qp;

	cr_assert(!pd_create(&pd) && !cq_create(&cq, &completions));
	wanted.pd = pd;
	wanted.receive_cq = wanted.send_cq = completions;
	cq_arm(completions, false);
	cr_assert_eq(qp_create(&wanted, &qp), 0);
	while (++attributes.qp_state <= IBV_QPS_RTS)
		cr_assert_eq(
			qp_modify(qp, &attributes, mask_to_reach(IBV_QPT_UD, attributes.qp_state)),
			0);
	return qp;
}

static void send_to(bool gsi)
{
	static const struct gsi_handler handler = {.steer = steer_to_lease};
	static uint8_t mad[MAD_LENGTH];
	struct ibv_ah_attr address = {.is_global = true, .port_num = 1};
	struct address_handle handle;
	struct ibv_send_wr request = {.sg_list = &(struct ibv_sge){(uintptr_t)mad, MAD_LENGTH, 0},
				      .num_sge = 1,
				      .opcode = IBV_WR_SEND,
				      .send_flags = IBV_SEND_INLINE,
				      .wr.ud = {&handle.verbs, .remote_qkey = QKEY_GSI}};
	struct gid_entry own;
	struct qp *qp;

	gsi_set_handler(&handler);
	qp = open_qp();
	lease = qpn_lease(&block);
	request.wr.ud.remote_qpn = gsi ? QPN_GSI : block << QPN_BLOCK_BITS | 1;
	cr_assert_eq(port_gid(0, &own), 0);
	address.grh.dgid = own.gid;
	cr_assert_eq(path_open(&handle.path, &address, 0, 0, 0), 0);
	cr_assert_eq(qp_post_send(qp, &request, &(struct ibv_send_wr *){NULL}), 0);
	cr_assert_eq(frames_at_completion, 1);
	path_close(&handle.path);
	cr_assert(!qp_destroy(qp) && !cq_destroy(completions) && !pd_destroy(pd));
}

Test(fanout, a_datagram_for_qp1_is_in_its_owners_ring_before_it_completes,
     .timeout = TEST_SECONDS) {
	send_to(true);
}

Test(fanout, so_is_one_for_any_other_queue_pair, .timeout = TEST_SECONDS) {
	send_to(false);
}
