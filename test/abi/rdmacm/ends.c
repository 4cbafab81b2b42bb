/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/abi/rdmacm/ends.h"

#include "test/host/isolation.h"

struct rdma_event_channel *passive;
struct rdma_event_channel *active;
struct rdma_cm_id *listener;
struct rdma_cm_id *client;
struct rdma_cm_id *server;

void open_channels(void)
{
	isolate();
	passive = rdma_create_event_channel();
	active = rdma_create_event_channel();
	cr_assert(passive && active, "%s", strerror(errno));
}

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_done(rdma_create_id(channel, &id, NULL, space));
	return id;
}

struct sockaddr *loopback(uint16_t port)
{
	static struct sockaddr_in address = {.sin_family = AF_INET};

	address.sin_addr.s_addr = htobe32(INADDR_LOOPBACK);
	address.sin_port = htobe16(port);
	return (struct sockaddr *)&address;
}

const struct rdma_cm_event *take_event(struct rdma_event_channel *channel,
				       enum rdma_cm_event_type type)
{
	static struct rdma_cm_event copy;
	static char private_data[UINT8_MAX];
	struct rdma_cm_event *event;

	assert_done(rdma_get_cm_event(channel, &event));
	copy = *event;
	if (copy.param.conn.private_data_len)
		copy.param.conn.private_data = memcpy(private_data, copy.param.conn.private_data,
						      copy.param.conn.private_data_len);
	rdma_ack_cm_event(event);
	cr_assert_eq(copy.event, type, "%s, status %d", rdma_event_str(copy.event), copy.status);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		server = copy.id;
	return &copy;
}

void start_listener(enum rdma_port_space space)
{
	listener = new_id(passive, space);
	assert_done(rdma_listen(listener, 0));
}

void resolve_client(enum rdma_port_space space, uint16_t port)
{
	client = new_id(active, space);
	assert_done(rdma_resolve_addr(client, NULL, loopback(port), 1000));
	take_event(active, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_done(rdma_resolve_route(client, 1000));
	take_event(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void request(void)
{
	start_listener(RDMA_PS_TCP);
	resolve_client(RDMA_PS_TCP, port_of(listener));
	assert_done(rdma_connect(client, &(struct rdma_conn_param){.qp_num = 0x1001}));
}

void establish(void)
{
	request();
	take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_done(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 0x1002}));
	take_event(active, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_done(rdma_establish(client));
	take_event(passive, RDMA_CM_EVENT_ESTABLISHED);
}
