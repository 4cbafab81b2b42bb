/* SPDX-License-Identifier: BSD-3-Clause */
/* One end of a connection: its options, its part in the handshake, and its queue pair's path. */
#include <errno.h>

#include "stack/adapter/adapter.h"
#include "stack/base/log.h"
#include "stack/cm/id.h"
#include "stack/cm/ip_header.h"
#include "stack/cm/mad_queue.h"
#include "stack/host/directory.h"
#include "stack/net/port.h"

/* Linux's for RoCE: half a second. */
#define ACK_TIMEOUT_DEFAULT 17
#define ACK_TIMEOUT_MAX 31

static int set_option(struct cm_id *id, enum cm_option option, unsigned int value)
{
	switch (option) {
	case CM_OPTION_TOS:
		id->options.tos = (uint8_t)value;
		if (id->state == ID_RESOLVING || id->state == ID_RESOLVED)
			id_refresh_way(id);
		return 0;
	case CM_OPTION_ACK_TIMEOUT:
		if (value > ACK_TIMEOUT_MAX || id->type == IBV_QPT_UD || id->type == IBV_QPT_UC)
			return refuse(EINVAL, "ACK timeout %u, for qp_type %d", value, id->type);
		id->options.ack_timeout = (uint8_t)value;
		id->options.has_ack_timeout = true;
		return 0;
	case CM_OPTION_CONNECT_TIMEOUT:
		id->options.patience_ns = value * MILLISECOND;
		id->options.has_patience = true;
		return 0;
	case CM_OPTION_REUSE_ADDRESS:
		if (id->state == ID_LISTENING || (!value && id->state != ID_IDLE))
			break;
		id->options.reuse_address = value;
		return 0;
	case CM_OPTION_SHARED:
	case CM_OPTION_IPV6_ONLY:
		if (id->state != ID_IDLE && id->state != ID_BOUND)
			break;
		*(option == CM_OPTION_SHARED ? &id->options.shared : &id->options.ipv6_only) =
			value;
		return 0;
	}
	return refuse(EINVAL, "it is too late to set option %d", option);
}

int cm_set_option(struct cm_id *id, enum cm_option option, unsigned int value)
{
	int error = manager_enter(id);

	return error ? error : manager_leave(set_option(id, option, value));
}

static uint8_t ack_timeout(const struct cm_id *id)
{
	if (id->options.has_ack_timeout)
		return id->options.ack_timeout;
	return id->connection ? id->connection->ack_timeout : ACK_TIMEOUT_DEFAULT;
}

static enum ibv_mtu path_mtu(const struct cm_id *id)
{
	struct port_info port;

	if (id->connection)
		return id->connection->mtu;
	port_query(&port);
	return port.active_mtu;
}

static uint64_t service_of(const struct cm_id *id)
{
	if (id->names_service || id->state == ID_LISTENING || id->state == ID_CONNECTION)
		return id->service;
	return (uint64_t)id->space << PORT_BITS | address_port(&id->remote);
}

/* Only a call can report that there is no link for a datagram, so it is opened beforehand. */
static int reach(const struct cm_id *id, uint32_t owner)
{
	if (!port_owns(&id->way.remote))
		return 0;
	return adapter_reach(owner ? owner_home_qpn(owner) : adapter_home_qpn());
}

static int start_connection(struct cm_id *id, struct cm_parameters parameters)
{
	struct ip_header header = {address_gid(&id->local), address_gid(&id->remote),
				   address_port(&id->local)};
	size_t room = message_private_room(id->type == IBV_QPT_UD ? CM_SIDR_REQ : CM_REQ);
	struct cm_connection *connection;
	int error;

	if (id->state != ID_RESOLVED)
		return refuse(EINVAL, "the ID has no resolved address, or has connected before");
	if (service_has_ip_header(service_of(id)) && !ip_header_add(&parameters, &header, room))
		return refuse(EINVAL, "%u bytes of private data, where %zu fit",
			      parameters.private_length, room - IP_HEADER_LENGTH);
	connection = connection_create(&manager_exchange, id);
	if (!connection)
		return -ENOMEM;
	connection->way = id->way;
	connection->service = service_of(id);
	connection->type = id->type;
	connection->mtu = path_mtu(id);
	connection->ack_timeout = ack_timeout(id);
	error = reach(id, service_owner(connection->service, &header.destination, connection->id))
			?: lifeline_offer(id, connection);
	if (!error)
		error = connection_connect(connection, &parameters, id->options.patience_ns,
					   clock_now_ns());
	if (error) {
		lifeline_leave(id);
		connection_abandon(connection, 0);
		return error;
	}
	id->service = connection->service;
	id->connection = connection;
	id->state = ID_CONNECTION;
	farewell_update(id);
	return 0;
}

int cm_connect(struct cm_id *id, const struct cm_parameters *parameters)
{
	int error = manager_enter(id);

	return error ? error : manager_leave(start_connection(id, *parameters));
}

static int enter_connection(struct cm_id *id)
{
	int error = manager_enter(id);

	if (error)
		return error;
	if (!id->connection)
		return manager_leave(refuse(EINVAL, "the ID has no connection"));
	id_leave_backlog(id);
	return 0;
}

int cm_accept(struct cm_id *id, const struct cm_parameters *parameters)
{
	struct cm_parameters offer = *parameters;
	int error = enter_connection(id);

	if (!offer.qkey)
		offer.qkey = CM_QKEY;
	if (error)
		return error;
	error = reach(id, owner_of_block(id->connection->peer_id.number >> CONNECTION_ID_BITS));
	if (!error)
		error = lifeline_dial(id)
				?: connection_accept(id->connection, &offer, clock_now_ns());
	if (!error && id->type == IBV_QPT_UD)
		lifeline_leave(id);
	farewell_update(id);
	return manager_leave(error);
}

int cm_reject(struct cm_id *id, enum cm_reason reason, const void *private_data, size_t length)
{
	int error = enter_connection(id);

	return error ? error
		     : manager_leave(connection_reject(id->connection, reason, private_data, length,
						       clock_now_ns()));
}

int cm_establish(struct cm_id *id)
{
	int error = enter_connection(id);

	if (error)
		return error;
	error = connection_establish(id->connection);
	farewell_update(id);
	return manager_leave(error);
}

int cm_disconnect(struct cm_id *id, const void *private_data, size_t length)
{
	int error = enter_connection(id);

	return error ? error
		     : manager_leave(connection_disconnect(id->connection, private_data, length,
							   clock_now_ns()));
}

static int attributes_for_init(const struct cm_id *id, struct ibv_qp_attr *attributes)
{
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	attributes->port_num = 1;
	if (id->type == IBV_QPT_UD) {
		attributes->qkey = CM_QKEY;
		return mask | IBV_QP_QKEY;
	}
	if (id->connection)
		attributes->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->connection && id->connection->responder_resources)
		attributes->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return mask | IBV_QP_ACCESS_FLAGS;
}

/* The RNR timer stays 0, which is the longest, as Linux leaves it. */
static int attributes_for_rtr(const struct cm_connection *connection,
			      struct ibv_qp_attr *attributes)
{
	int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int error = way_to_attributes(&connection->way, &attributes->ah_attr);

	if (error)
		return error;
	attributes->path_mtu = connection->mtu;
	attributes->dest_qp_num = connection->peer_qpn.number;
	attributes->rq_psn = connection->receive_psn;
	if (connection->type != IBV_QPT_RC && connection->type != IBV_QPT_XRC_RECV)
		return mask;
	attributes->max_dest_rd_atomic = connection->responder_resources;
	return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int attributes_for_rts(const struct cm_id *id, struct ibv_qp_attr *attributes)
{
	const struct cm_connection *connection = id->connection;
	int mask = IBV_QP_STATE | IBV_QP_SQ_PSN;

	attributes->sq_psn = connection->send_psn;
	if (connection->type == IBV_QPT_UC)
		return mask;
	attributes->timeout = ack_timeout(id);
	if (connection->type == IBV_QPT_XRC_RECV)
		return mask | IBV_QP_TIMEOUT;
	attributes->retry_cnt = connection->retry_count;
	attributes->rnr_retry = connection->rnr_retry_count;
	attributes->max_rd_atomic = connection->initiator_depth;
	return mask | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	       IBV_QP_MAX_QP_RD_ATOMIC;
}

/* Returns the mask, or -errno. */
static int attributes_for(const struct cm_id *id, struct ibv_qp_attr *attributes)
{
	enum ibv_qp_state state = attributes->qp_state;

	*attributes = (struct ibv_qp_attr){.qp_state = state};
	if (state == IBV_QPS_INIT || id->type == IBV_QPT_UD)
		return attributes_for_init(id, attributes);
	if (!id->connection || id->connection->state == CONNECTION_AWAITS_REP)
		return refuse(EINVAL, "the peer has not told us of its queue pair yet");
	if (state == IBV_QPS_RTR)
		return attributes_for_rtr(id->connection, attributes);
	if (state == IBV_QPS_RTS)
		return attributes_for_rts(id, attributes);
	return refuse(EINVAL, "qp_state %d is not INIT, RTR or RTS", state);
}

int cm_qp_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	int error = manager_enter(id);

	if (error)
		return error;
	*mask = attributes_for(id, attributes);
	return manager_leave(MIN(*mask, 0));
}

void cm_describe(struct cm_id *id, struct cm_description *description)
{
	manager_lock();
	*description = (struct cm_description){.local = id->local,
					       .remote = id->remote,
					       .service = service_of(id),
					       .on_adapter = id->on_adapter,
					       .source = id->way.local,
					       .mtu = path_mtu(id),
					       .packet_life = MAX(ack_timeout(id), 1) - 1};
	if (id->state >= ID_RESOLVED)
		way_to_attributes(&id->way, &description->path);
	manager_leave(0);
}
