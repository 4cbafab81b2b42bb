/* SPDX-License-Identifier: BSD-3-Clause */
/* As most servers do it: a queue and a channel for each connection, and few signalled sends. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "bench/events/carrier.h"
#include "bench/verbs/stock.h"

#define SIGNAL_EVERY 32
#define RECEIVES 2

struct card {
	union ibv_gid gid;
	uint32_t qpn;
};

static struct ibv_pd *pd;

/* On a DPDK port, the host has its address only from here on. */
static void open_device(void)
{
	pd = open_domain();
}

static void post_receive(struct connection *connection)
{
	struct ibv_sge sge = {(uintptr_t)connection->buffer + connection->send_bytes,
			      connection->receive_bytes, connection->region->lkey};
	struct ibv_recv_wr request = {.sg_list = &sge, .num_sge = 1};
	struct ibv_recv_wr *bad;

	check(ibv_post_recv(connection->qp, &request, &bad), "ibv_post_recv");
}

/* The index of the GID that is the socket's own address. */
static int find_gid(struct ibv_context *context, int socket, union ibv_gid *gid)
{
	struct sockaddr_in address;

	check(getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}),
	      "getsockname");
	for (int index = 0;; index++) {
		check(ibv_query_gid(context, 1, index, gid), "ibv_query_gid");
		if (!memcmp(&gid->raw[12], &address.sin_addr, sizeof(address.sin_addr)))
			return index;
	}
}

static void swap(int socket, void *bytes, size_t length)
{
	if (write(socket, bytes, length) != (ssize_t)length ||
	    recv(socket, bytes, length, MSG_WAITALL) != (ssize_t)length)
		err(1, "the peer has gone");
}

static void open_queues(struct connection *connection)
{
	struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_RC,
					  .cap = {2 * SIGNAL_EVERY, RECEIVES, 1, 1, 0}};
	struct ibv_comp_channel *channel;
	struct ibv_port_attr port;
	struct card card = {0};
	int gid_index;

	channel = need(ibv_create_comp_channel(pd->context), "a channel");
	connection->fd = channel->fd;
	check(fcntl(channel->fd, F_SETFL, O_NONBLOCK), "fcntl");
	wanted.send_cq = wanted.recv_cq =
		need(ibv_create_cq(pd->context, 16, NULL, channel, 0), "a completion queue");
	connection->qp = need(ibv_create_qp(pd, &wanted), "a queue pair");
	connection->region =
		need(ibv_reg_mr(pd, connection->buffer,
				connection->send_bytes + connection->receive_bytes, ACCESS),
		     "a region");
	gid_index = find_gid(pd->context, connection->socket, &card.gid);
	card.qpn = connection->qp->qp_num;
	swap(connection->socket, &card, sizeof(card));
	check(ibv_query_port(pd->context, 1, &port), "ibv_query_port");
	connect_qp(connection->qp, gid_index, card.gid, card.qpn, port.active_mtu);
	for (int i = 0; i < RECEIVES; i++)
		post_receive(connection);
	check(ibv_req_notify_cq(wanted.recv_cq, 0), "ibv_req_notify_cq");
	swap(connection->socket, &card, 1);
}

static void post_send(struct connection *connection)
{
	struct ibv_sge sge = {(uintptr_t)connection->buffer, connection->send_bytes,
			      connection->region->lkey};
	struct ibv_send_wr request = {
		.opcode = IBV_WR_SEND,
		.sg_list = &sge,
		.num_sge = 1,
		.send_flags = ++connection->sends % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED,
	};
	struct ibv_send_wr *bad;

	check(ibv_post_send(connection->qp, &request, &bad), "ibv_post_send");
}

static bool take_event(struct connection *connection)
{
	struct ibv_wc completion;
	bool received = false;
	struct ibv_cq *cq;
	void *context;

	check(ibv_get_cq_event(connection->qp->recv_cq->channel, &cq, &context),
	      "ibv_get_cq_event");
	ibv_ack_cq_events(cq, 1);
	check(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
	while (ibv_poll_cq(cq, 1, &completion) > 0) {
		check((int)completion.status, "a work request");
		if (completion.opcode == IBV_WC_RECV) {
			received = true;
			post_receive(connection);
		}
	}
	return received;
}

const struct carrier over_rdma = {open_queues, post_send, take_event, open_device};
