/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/endurance/partner.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/lab/masks.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

void enter_host(const char *host)
{
	int fd = open(host, O_RDONLY | O_CLOEXEC);

	insist(fd >= 0 && !setns(fd, CLONE_NEWNET) && !close(fd));
}

void side_fork(struct side *side, const char *host)
{
	int sockets[2];

	insist(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
	*side = (struct side){.child = fork()};
	insist(side->child >= 0);
	side->socket = sockets[!side->child];
	close(sockets[!!side->child]);
	if (side->child)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	enter_host(host);
}

static void exchange(const struct side *side, const void *ours, void *theirs, size_t length)
{
	insist(write(side->socket, ours, length) == (ssize_t)length &&
	       recv(side->socket, theirs, length, MSG_WAITALL) == (ssize_t)length);
}

void side_meet(const struct side *side)
{
	exchange(side, "", &(char){0}, 1);
}

static union ibv_gid find_ipv4_gid(struct side *side, struct ibv_context *context)
{
	union ibv_gid gid;

	for (;; side->gid_index++) {
		insist(!ibv_query_gid(context, 1, side->gid_index, &gid));
		if (gid.raw[10] == 0xff && !gid.raw[0])
			return gid;
	}
}

void side_open(struct side *side)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ACCESS};
	struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_RC,
					  .cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0},
					  .sq_sig_all = true};
	struct card ours;

	insist(pd);
	ibv_free_device_list(devices);
	side->mr = ibv_reg_mr(pd, (void *)side->memory, sizeof(side->memory), ACCESS);
	wanted.send_cq = wanted.recv_cq = side->cq =
		ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, NULL, 0);
	side->qp = side->cq ? ibv_create_qp(pd, &wanted) : NULL;
	insist(side->mr && side->qp &&
	       !ibv_modify_qp(side->qp, &attributes, mask_to_reach(IBV_QPT_RC, IBV_QPS_INIT)));
	ours = (struct card){find_ipv4_gid(side, context), (uintptr_t)&side->memory[1],
			     side->qp->qp_num, side->mr->rkey};
	exchange(side, &ours, &side->peer, sizeof(ours));
}

int side_connect(struct side *side)
{
	struct ibv_qp_attr attributes = {
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = side->peer.qpn,
		.ah_attr = {.grh = {side->peer.gid, .sgid_index = side->gid_index, .hop_limit = 64},
			    .is_global = true,
			    .port_num = 1},
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int error = 0;

	for (attributes.qp_state = IBV_QPS_RTR; !error && attributes.qp_state <= IBV_QPS_RTS;
	     attributes.qp_state++)
		error = ibv_modify_qp(side->qp, &attributes,
				      mask_to_reach(IBV_QPT_RC, attributes.qp_state));
	return error;
}

struct ibv_qp *side_open_datagram_qp(const struct side *side)
{
	struct ibv_qp_attr attributes = {.port_num = 1};
	struct ibv_qp *qp = ibv_create_qp_ex(
		side->qp->context,
		&(struct ibv_qp_init_attr_ex){
			.qp_type = IBV_QPT_UD,
			.send_cq = side->cq,
			.recv_cq = side->cq,
			.cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0},
			.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
			.pd = side->qp->pd,
			.send_ops_flags = IBV_QP_EX_WITH_SEND,
		});

	insist(qp);
	for (attributes.qp_state = IBV_QPS_INIT; attributes.qp_state <= IBV_QPS_RTS;
	     attributes.qp_state++)
		insist(!ibv_modify_qp(qp, &attributes,
				      mask_to_reach(IBV_QPT_UD, attributes.qp_state)));
	return qp;
}

void side_post(struct side *side, enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = {(uintptr_t)side->memory, sizeof(uint64_t), side->mr->lkey};
	struct ibv_send_wr request = {.sg_list = &sge,
				      .num_sge = 1,
				      .opcode = opcode,
				      .wr.rdma = {side->peer.address, side->peer.key}};

	insist(!ibv_post_send(side->qp, &request, &(struct ibv_send_wr *){NULL}));
}

void side_post_receives(struct side *side, unsigned int count)
{
	struct ibv_sge sge = {(uintptr_t)&side->memory[1], sizeof(uint64_t), side->mr->lkey};
	struct ibv_recv_wr request = {.sg_list = &sge, .num_sge = 1};

	while (count--)
		insist(!ibv_post_recv(side->qp, &request, &(struct ibv_recv_wr *){NULL}));
}

int side_await(struct side *side, bool receive, double seconds)
{
	struct ibv_wc completion;

	for (double until = seconds_now() + seconds; seconds_now() < until;)
		if (ibv_poll_cq(side->cq, 1, &completion) &&
		    (completion.status || (completion.opcode == IBV_WC_RECV) == receive))
			return (int)completion.status;
	return NO_COMPLETION;
}
