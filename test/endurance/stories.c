/* SPDX-License-Identifier: BSD-3-Clause */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "stack/uroce.h"
#include "test/endurance/shortage.h"

#define PORT 7000
/* The shortest time-wait. */
#define ACK_TIMEOUT 10

static _Alignas(4096) uint8_t memory[4096];
static const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 224, 0, 0, 99}};

static struct sockaddr *loopback(uint16_t port)
{
	static struct sockaddr_in address = {.sin_family = AF_INET};

	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	address.sin_port = htons(port);
	return (struct sockaddr *)&address;
}

static void use_memory(struct ibv_pd *pd)
{
	struct ibv_mr *range = NULL;
	struct ibv_mr *pages = NULL;
	struct ibv_mr *null = NULL;
	struct ibv_mw *window = NULL;

	step(range = ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	step(!ibv_rereg_mr(range, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
	step(pages = uroce_reg_pages(pd, (void *[]){memory}, 1, 4096, 0, 4096, 0, 0));
	step(null = ibv_alloc_null_mr(pd));
	step(window = ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	undo(ibv_dealloc_mw, window);
	undo(ibv_dereg_mr, null);
	undo(ibv_dereg_mr, pages);
	undo(ibv_dereg_mr, range);
}

static void use_datagrams(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr wanted = {
		.qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1, 0}};
	struct ibv_ah_attr address = {.grh.dgid = group, .is_global = 1, .port_num = 1};
	struct ibv_qp *qp = NULL;
	struct ibv_ah *handle = NULL;

	step(wanted.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
	step_errno(
		ibv_modify_srq(wanted.srq, &(struct ibv_srq_attr){.max_wr = 64}, IBV_SRQ_MAX_WR));
	step(qp = ibv_create_qp(pd, &wanted));
	step(handle = ibv_create_ah(pd, &address));
	step_errno(ibv_attach_mcast(qp, &group, 0));
	step_errno(ibv_detach_mcast(qp, &group, 0));
	undo(ibv_destroy_ah, handle);
	undo(ibv_destroy_qp, qp);
	undo(ibv_destroy_srq, wanted.srq);
}

static void use_xrc(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					    O_CREAT};
	struct ibv_srq_init_attr_ex shared = {
		.attr = {4, 1, 0},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.cq = cq,
	};
	struct ibv_qp_init_attr_ex wanted = {.qp_type = IBV_QPT_XRC_RECV,
					     .comp_mask = IBV_QP_INIT_ATTR_XRCD};
	struct ibv_srq *srq = NULL;
	struct ibv_qp *qp = NULL;

	step(wanted.xrcd = shared.xrcd = ibv_open_xrcd(pd->context, &domain));
	step(srq = ibv_create_srq_ex(pd->context, &shared));
	step(qp = ibv_create_qp_ex(pd->context, &wanted));
	undo(ibv_destroy_qp, qp);
	undo(ibv_destroy_srq, srq);
	undo(ibv_close_xrcd, shared.xrcd);
}

void story_of_verbs(void)
{
	struct ibv_device **devices = NULL;
	struct ibv_context *context = NULL;
	struct ibv_comp_channel *channel = NULL;
	struct ibv_pd *pd = NULL;
	struct ibv_cq *cq = NULL;

	step(devices = ibv_get_device_list(NULL));
	step(context = ibv_open_device(*devices));
	step(pd = ibv_alloc_pd(context));
	step(channel = ibv_create_comp_channel(context));
	step(cq = ibv_create_cq(context, 4, NULL, channel, 0));
	step_errno(ibv_resize_cq(cq, 64));
	use_memory(pd);
	use_datagrams(pd, cq);
	use_xrc(pd, cq);
	undo(ibv_destroy_cq, cq);
	undo(ibv_destroy_comp_channel, channel);
	undo(ibv_dealloc_pd, pd);
	undo(ibv_close_device, context);
	if (devices)
		ibv_free_device_list(devices);
}

/* Both sides share the channel. A request's new ID goes to `*requested`. */
static bool await(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
		  struct rdma_cm_id **requested)
{
	struct rdma_cm_event *event;
	int error = 0;

	if (rdma_get_cm_event(channel, &event))
		return false;
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		*requested = event->id;
	if (event->event != type)
		error = event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : -event->status ?: -1;
	rdma_ack_cm_event(event);
	errno = error;
	return !error;
}

static void equip(struct rdma_cm_id *id, struct ibv_cq **cq)
{
	struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}};
	uint8_t timeout = ACK_TIMEOUT;

	if (story_error)
		return;
	insist(id);
	step(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	step(*cq = *cq ?: ibv_create_cq(id->verbs, 16, NULL, NULL, 0));
	wanted.send_cq = wanted.recv_cq = *cq;
	step(!rdma_create_qp(id, NULL, &wanted));
}

static void end_id(struct rdma_cm_id *id)
{
	if (id && id->qp)
		rdma_destroy_qp(id);
	undo(rdma_destroy_id, id);
}

void story_of_rdma_cm(void)
{
	struct rdma_event_channel *channel = NULL;
	struct rdma_cm_id *listener = NULL;
	struct rdma_cm_id *client = NULL;
	struct rdma_cm_id *server = NULL;
	struct ibv_cq *cq = NULL;

	step(channel = rdma_create_event_channel());
	step(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	step(!rdma_bind_addr(listener, loopback(0)));
	step(!rdma_listen(listener, 1));
	step(!rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
	step(!rdma_resolve_addr(client, NULL, loopback(ntohs(rdma_get_src_port(listener))), 1000));
	step(await(channel, RDMA_CM_EVENT_ADDR_RESOLVED, &server));
	step(!rdma_resolve_route(client, 1000));
	step(await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED, &server));
	equip(client, &cq);
	step(!rdma_connect(client, NULL));
	step(await(channel, RDMA_CM_EVENT_CONNECT_REQUEST, &server));
	equip(server, &cq);
	step(!rdma_accept(server, NULL));
	for (int side = 0; side < 2; side++)
		step(await(channel, RDMA_CM_EVENT_ESTABLISHED, &server));
	step(!rdma_disconnect(client));
	for (int side = 0; side < 2; side++)
		step(await(channel, RDMA_CM_EVENT_DISCONNECTED, &server));
	end_id(server);
	end_id(client);
	undo(ibv_destroy_cq, cq);
	end_id(listener);
	if (channel)
		rdma_destroy_event_channel(channel);
}

void story_of_sockets(void)
{
	struct epoll_event event = {.events = EPOLLIN};
	int listener = -1;
	int client = -1;
	int server = -1;
	int set = -1;
	FILE *file = NULL;
	static uint16_t port = PORT;
	static char bulk[200000];
	char byte;

	step((listener = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
	step(!setsockopt(listener, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)));
	step(!bind(listener, loopback(++port), sizeof(struct sockaddr_in)));
	step(!listen(listener, 1));
	step((client = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
	step(!connect(client, loopback(port), sizeof(struct sockaddr_in)));
	step((server = accept(listener, NULL, NULL)) >= 0);
	step((set = epoll_create1(0)) >= 0);
	step(!epoll_ctl(set, EPOLL_CTL_ADD, server, &event));
	step(write(client, "x", 1) == 1);
	step(epoll_wait(set, &event, 1, -1) == 1);
	step(read(server, &byte, 1) == 1);
	step(file = fdopen(server, "w"));
	step(write(server, bulk, sizeof(bulk)) == sizeof(bulk));
	step(recv(client, bulk, sizeof(bulk), MSG_WAITALL) == sizeof(bulk));
	if (file)
		fclose(file);
	else
		close(server);
	close(set);
	close(client);
	close(listener);
}
