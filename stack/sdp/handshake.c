/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing a connection through the connection manager, with Hello and HelloAck. */
#include "stack/sdp/handshake.h"
#include "stack/base/clock.h"
#include "stack/net/address.h"

#define RETRY_FOREVER 7
/* 4.096 us times two to this power: about 4 ms, which is how long a lost tail stalls a stream. */
#define ACK_TIMEOUT 10
/* The shortest wait after an RNR NAK, 10 us: buffers come back as soon as a thread looks. */
#define RNR_TIMER 1
/* A full backlog is tried for about two minutes, like TCP's, at pauses that double up to this. */
#define REDIAL_PAUSE_SHIFT_MAX 7
#define REDIALS_MAX 1000
/* Enough rounds to empty the link from a process that has just died. */
#define LAST_ROUNDS 256

union cm_address address_from_endpoint(const struct endpoint *endpoint, unsigned int scope)
{
	union cm_address address = {.ipv6 = {.sin6_family = AF_INET6,
					     .sin6_port = htobe16(endpoint->port),
					     .sin6_scope_id = scope}};

	memcpy(&address.ipv6.sin6_addr, endpoint->address.raw, sizeof(address.ipv6.sin6_addr));
	return address;
}

static struct cm_parameters greet(const struct connection *connection, enum sdp_message_id id)
{
	struct greeting greeting = {STREAM_BUFFERS, CHUNK_LARGE, connection->local,
				    connection->remote.address};
	struct cm_parameters parameters = {
		.qpn = connection->member.qpn,
		.responder_resources = 1,
		.initiator_depth = 1,
		.retry_count = RETRY_FOREVER,
		.rnr_retry_count = RETRY_FOREVER,
		.srq = true,
	};

	parameters.private_length = (uint8_t)greeting_build(parameters.private_data, id, &greeting);
	return parameters;
}

static int bring_up(struct connection *connection, struct cm_id *id)
{
	static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(states) && !error; i++) {
		struct ibv_qp_attr attributes = {.qp_state = states[i]};
		int mask;

		error = cm_qp_attributes(id, &attributes, &mask);
		attributes.timeout = ACK_TIMEOUT;
		attributes.min_rnr_timer = RNR_TIMER;
		if (!error)
			error = qp_modify(connection->member.qp, &attributes, mask);
	}
	return error;
}

static int request(struct connection *connection)
{
	struct cm_parameters parameters = greet(connection, SDP_HELLO);

	return cm_connect(connection->id, &parameters);
}

static void on_event(struct cm_id *id UNUSED, const struct cm_event *event, void *context)
{
	hub_lock();
	handshake_hear(context, event);
	hub_unlock();
}

static int start_dialing(struct connection *connection)
{
	const struct dial *dial = &connection->dial;
	union cm_address source = address_from_endpoint(
		&(struct endpoint){connection->local.address, 0}, dial->scope);
	union cm_address destination = address_from_endpoint(&connection->remote, dial->scope);
	int error = cm_create(SDP_SPACE, IBV_QPT_RC, on_event, connection, &connection->id);

	if (!error)
		error = cm_set_option(connection->id, CM_OPTION_TOS, dial->tos);
	if (!error)
		error = cm_set_option(connection->id, CM_OPTION_CONNECT_TIMEOUT,
				      (unsigned int)(dial->timeout_ns / MILLISECOND));
	if (!error)
		error = cm_set_option(connection->id, CM_OPTION_ACK_TIMEOUT, ACK_TIMEOUT);
	if (!error)
		error = cm_bind(connection->id, &source);
	if (!error)
		error = cm_resolve(connection->id, &destination, dial->timeout_ns);
	if (!error)
		error = request(connection);
	return error == -EINPROGRESS ? 0 : error;
}

static void redial(struct task *task)
{
	struct connection *connection = container_of(task, struct connection, redial);
	int error;

	hub_lock();
	error = connection->member.qp ? start_dialing(connection) : 0;
	if (error)
		connection_end(connection, -error);
	hub_unlock();
}

int connection_dial(const struct endpoint *local, const struct endpoint *remote,
		    const struct dial *dial, struct connection **dialed)
{
	struct connection *connection;
	int error = connection_new(local, remote, &connection);

	if (error)
		return error;
	connection->dial = *dial;
	connection->redial.run = redial;
	error = start_dialing(connection);
	if (error)
		connection_release(connection, true);
	else
		*dialed = connection;
	return error;
}

static void hear_rejection(struct connection *connection, const struct cm_event *event)
{
	bool busy = event->status == CM_REASON_CONSUMER &&
		    !memcmp(event->parameters.private_data, REJECT_BUSY, sizeof(REJECT_BUSY));

	if (connection->state != CONNECTION_DIALING) {
		connection_end(connection, ECONNRESET);
	} else if (!busy || connection->redials == REDIALS_MAX) {
		connection_end(connection, busy ? ETIMEDOUT : ECONNREFUSED);
	} else {
		uint64_t pause_ns = MILLISECOND << MIN(connection->redials, REDIAL_PAUSE_SHIFT_MAX);

		cm_destroy(connection->id);
		connection->id = NULL;
		connection->redials++;
		reactor_schedule(&connection->redial, clock_now_ns() + pause_ns);
	}
}

static int hear_reply(struct connection *connection, const struct cm_parameters *reply)
{
	struct greeting greeting;
	int error;

	if (!greeting_parse(&greeting, SDP_HELLO_ACK, reply->private_data, reply->private_length)) {
		count_shared(COUNTER_SDP_MALFORMED, 1);
		cm_reject(connection->id, CM_REASON_CONSUMER, NULL, 0);
		return -ECONNREFUSED;
	}
	stream_open(&connection->stream, &greeting);
	error = bring_up(connection, connection->id);
	if (!error)
		error = cm_establish(connection->id);
	if (error)
		return error;
	count_shared(COUNTER_SDP_CONNECTED, 1);
	connection->state = CONNECTION_OPEN;
	connection_tell(connection, EVENTS_ALL);
	return 0;
}

void handshake_hear(struct connection *connection, const struct cm_event *event)
{
	int error = 0;

	if (!connection->member.qp)
		return;
	switch (event->type) {
	case CM_EVENT_RESOLVED:
		error = event->status ? -EHOSTUNREACH : request(connection);
		break;
	case CM_EVENT_REPLY:
		error = hear_reply(connection, &event->parameters);
		break;
	case CM_EVENT_ESTABLISHED:
		connection->state = CONNECTION_OPEN;
		hub_touch(&connection->member);
		break;
	case CM_EVENT_REJECTED:
		hear_rejection(connection, event);
		break;
	case CM_EVENT_UNREACHABLE:
		error = -ETIMEDOUT;
		break;
	case CM_EVENT_DISCONNECTED:
		for (int round = 0; event->status && round < LAST_ROUNDS && adapter_poll(); round++)
			hub_collect();
		error = -ECONNRESET;
		break;
	default:
		break;
	}
	if (error)
		connection_end(connection, -error);
}

int handshake_accept(struct cm_id *id, const struct greeting *hello, const struct endpoint *local,
		     struct connection **accepted)
{
	struct cm_parameters parameters;
	struct connection *connection;
	int error = connection_new(local, &hello->source, &connection);

	if (error)
		return error;
	stream_open(&connection->stream, hello);
	parameters = greet(connection, SDP_HELLO_ACK);
	error = bring_up(connection, id);
	if (!error)
		error = cm_accept(id, &parameters);
	if (error) {
		connection_release(connection, true);
		return error;
	}
	count_shared(COUNTER_SDP_ACCEPTED, 1);
	cm_set_context(id, connection);
	connection->id = id;
	connection->state = CONNECTION_AWAITS_RTU;
	*accepted = connection;
	return 0;
}
