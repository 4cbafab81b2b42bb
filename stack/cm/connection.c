/* SPDX-License-Identifier: BSD-3-Clause */
/* The transitions that a connection's user causes. */
#include "stack/cm/connection.h"

#include <errno.h>
#include <search.h>
#include <string.h>

#include "stack/base/log.h"
#include "stack/cm/exchange.h"

/* What we ask of the peer, in Linux's figures: four seconds for an answer, and 15 retries. */
#define RESPONSE_TIME 20
#define RETRIES 15
/* An MRA asks for about a minute. */
#define SERVICE_TIME 24
#define ACK_DELAY 12
#define RETRY_COUNT_MAX 7

static int refuse_state(const struct cm_connection *connection, const char *verb)
{
	return refuse(EINVAL, "cannot %s a connection in state %d", verb, connection->state);
}

static int add_private_data(struct cm_message *message, const void *bytes, size_t length)
{
	if (length > message_private_room(message->kind))
		return refuse(EINVAL, "%zu bytes of private data, where %zu fit", length,
			      message_private_room(message->kind));
	if (length)
		memcpy(message->parameters.private_data, bytes, length);
	message->parameters.private_length = (uint8_t)length;
	return 0;
}

static int add_offer(struct cm_message *message, struct cm_connection *connection,
		     const struct cm_parameters *parameters)
{
	int error = add_private_data(message, parameters->private_data, parameters->private_length);

	if (error)
		return error;
	message->parameters = *parameters;
	message->parameters.retry_count = MIN(parameters->retry_count, RETRY_COUNT_MAX);
	message->parameters.rnr_retry_count = MIN(parameters->rnr_retry_count, RETRY_COUNT_MAX);
	message->guid = connection->exchange->guid;
	message->psn = connection->receive_psn;
	message->lifeline_port = connection->lifeline_port;
	connection->qpn = parameters->qpn & QPN_MASK;
	connection->responder_resources = parameters->responder_resources;
	connection->initiator_depth = parameters->initiator_depth;
	return 0;
}

int connection_connect(struct cm_connection *connection, const struct cm_parameters *parameters,
		       uint64_t patience_ns, uint64_t now_ns)
{
	struct cm_message request;
	int error;

	if (connection->state != CONNECTION_NEW || connection->type == IBV_QPT_XRC_RECV)
		return refuse_state(connection, "start");
	connection->transaction = draw_secret(connection->exchange);
	request = compose(connection, connection->type == IBV_QPT_UD ? CM_SIDR_REQ : CM_REQ);
	error = add_offer(&request, connection, parameters);
	if (error)
		return error;
	connection->retry_count = request.parameters.retry_count;
	request.way = connection->way;
	request.type = connection->type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : connection->type;
	request.mtu = connection->mtu;
	request.ack_time = connection->ack_timeout;
	request.wait_time = RESPONSE_TIME;
	request.retries = RETRIES;
	send_until_answered(connection, &request, CONNECTION_AWAITS_REP, patience_ns, now_ns);
	return 0;
}

static void send_last_word(struct cm_connection *connection, const struct cm_message *message,
			   uint64_t now_ns)
{
	send_and_keep(connection, message);
	connection->answers_again = true;
	enter_time_wait(connection, now_ns);
}

int connection_accept(struct cm_connection *connection, const struct cm_parameters *parameters,
		      uint64_t now_ns)
{
	bool datagram = connection->type == IBV_QPT_UD;
	struct cm_message reply = compose(connection, datagram ? CM_SIDR_REP : CM_REP);
	int error;

	if (connection->state != CONNECTION_AWAITS_ACCEPT)
		return refuse_state(connection, "accept");
	error = add_offer(&reply, connection, parameters);
	if (error)
		return error;
	if (connection->type == IBV_QPT_XRC_RECV) {
		reply.xrc_qpn = connection->qpn;
		reply.parameters.qpn = 0;
		reply.parameters.srq = true;
	}
	reply.ack_time = ACK_DELAY;
	if (datagram)
		send_last_word(connection, &reply, now_ns);
	else
		send_until_answered(connection, &reply, CONNECTION_AWAITS_RTU, PATIENCE_NS, now_ns);
	return 0;
}

static void send_receipt(struct cm_connection *connection, enum cm_subject subject,
			 uint8_t wait_time)
{
	struct cm_message receipt = compose(connection, CM_MRA);

	receipt.subject = subject;
	receipt.wait_time = wait_time;
	receipt.lifeline_port = subject == CM_SUBJECT_REP ? 0 : connection->lifeline_port;
	send_once(connection->exchange, &connection->way, &receipt);
}

void connection_ask_for_time(struct cm_connection *connection)
{
	send_receipt(connection,
		     connection->state == CONNECTION_AWAITS_ACCEPT ? CM_SUBJECT_REQ
								   : CM_SUBJECT_REP,
		     SERVICE_TIME);
}

void connection_name_lifeline(struct cm_connection *connection)
{
	send_receipt(connection, CM_SUBJECT_REQ, 0);
}

static struct cm_message compose_rejection(const struct cm_connection *connection,
					   enum cm_reason reason)
{
	bool datagram = connection->type == IBV_QPT_UD;
	struct cm_message rejection = compose(connection, datagram ? CM_SIDR_REP : CM_REJ);

	rejection.reason = datagram ? SIDR_REJECTED : reason;
	if (connection->state == CONNECTION_AWAITS_ESTABLISH)
		rejection.subject = CM_SUBJECT_REP;
	else if (connection->state != CONNECTION_AWAITS_ACCEPT)
		rejection.subject = CM_SUBJECT_OTHER;
	rejection.receiver_id = rejection.receiver_id ?: connection->hinted_peer_id;
	/* The peer's ID may be unknown, so this reason comes with our GUID to find it by. */
	if (reason == CM_REASON_TIMEOUT)
		rejection.guid = connection->exchange->guid;
	return rejection;
}

int connection_reject(struct cm_connection *connection, enum cm_reason reason,
		      const void *private_data, size_t length, uint64_t now_ns)
{
	struct cm_message rejection = compose_rejection(connection, reason);
	int error = add_private_data(&rejection, private_data, length);

	if (connection->state == CONNECTION_NEW || connection->state >= CONNECTION_ESTABLISHED)
		return refuse_state(connection, "reject");
	if (error)
		return error;
	if (connection->type == IBV_QPT_UD && connection->state == CONNECTION_AWAITS_REP)
		enter_time_wait(connection, now_ns); /* SIDR has no word for calling off */
	else
		send_last_word(connection, &rejection, now_ns);
	return 0;
}

int connection_establish(struct cm_connection *connection)
{
	struct cm_message ready = compose(connection, CM_RTU);

	switch (connection->state) {
	case CONNECTION_AWAITS_ESTABLISH:
		become_established(connection);
		send_and_keep(connection, &ready);
		connection->exchange->latest_id = connection->id;
		return 0;
	case CONNECTION_AWAITS_RTU:
		become_established(connection);
		report(connection, CM_EVENT_ESTABLISHED, 0, NULL);
		return 0;
	case CONNECTION_ESTABLISHED:
		return -EISCONN;
	default:
		return refuse_state(connection, "establish");
	}
}

static struct cm_message compose_disconnection(const struct cm_connection *connection)
{
	struct cm_message request = compose(connection, CM_DREQ);

	request.transaction = draw_secret(connection->exchange);
	request.parameters.qpn = connection->peer_qpn.number;
	return request;
}

int connection_disconnect(struct cm_connection *connection, const void *private_data, size_t length,
			  uint64_t now_ns)
{
	struct cm_message request;
	int error;

	switch (connection->state) {
	/* The peer may be established already, and a DREQ is repeated where a REJ is not. */
	case CONNECTION_AWAITS_RTU:
	case CONNECTION_ESTABLISHED:
		request = compose_disconnection(connection);
		error = add_private_data(&request, private_data, length);
		if (error)
			return error;
		send_until_answered(connection, &request, CONNECTION_AWAITS_DREP, PATIENCE_NS,
				    now_ns);
		break;
	case CONNECTION_AWAITS_DISCONNECT:
		enter_time_wait(connection, now_ns);
		break;
	case CONNECTION_AWAITS_DREP:
	case CONNECTION_TIME_WAIT:
	case CONNECTION_CLOSED:
		return 0;
	default:
		return refuse_state(connection, "disconnect");
	}
	connection->reports_exit = true;
	return 0;
}

/* The reason with which a connection that is not yet agreed is given up, or 0. */
static enum cm_reason reason_to_leave(const struct cm_connection *connection)
{
	switch (connection->state) {
	case CONNECTION_AWAITS_REP:
		return CM_REASON_TIMEOUT;
	case CONNECTION_AWAITS_ACCEPT:
	case CONNECTION_AWAITS_ESTABLISH:
		return CM_REASON_CONSUMER;
	default:
		return 0;
	}
}

void connection_abandon(struct cm_connection *connection, uint64_t now_ns)
{
	connection->user = NULL;
	if (connection->state == CONNECTION_NEW || connection->state == CONNECTION_CLOSED) {
		close_connection(connection);
		return;
	}
	if (reason_to_leave(connection))
		connection_reject(connection, reason_to_leave(connection), NULL, 0, now_ns);
	else
		connection_disconnect(connection, NULL, 0, now_ns);
	make_orphan(connection);
}

void connection_lose_peer(struct cm_connection *connection, uint64_t now_ns)
{
	if (connection->state >= CONNECTION_AWAITS_DISCONNECT)
		return;
	count(connection->exchange->counters, COUNTER_CM_PEER_DIED);
	if (connection->state >= CONNECTION_ESTABLISHED)
		end_connection(connection, -ECONNRESET, NULL, now_ns);
	else if (connection->type == IBV_QPT_UD)
		end_unmade(connection, SIDR_REJECTED, NULL, now_ns);
	else if (connection->state == CONNECTION_AWAITS_ACCEPT) /* as the peer would have said */
		end_unmade(connection, CM_REASON_TIMEOUT, NULL, now_ns);
	else
		end_unmade(connection, CM_REASON_CONSUMER, NULL, now_ns);
}

bool connection_compose_farewell(const struct cm_connection *connection,
				 struct cm_message *farewell)
{
	enum cm_state state = connection->state;

	if (connection->type == IBV_QPT_UD && state != CONNECTION_AWAITS_ACCEPT)
		return false;
	if (reason_to_leave(connection))
		*farewell = compose_rejection(connection, reason_to_leave(connection));
	else if (state == CONNECTION_AWAITS_RTU || state == CONNECTION_ESTABLISHED)
		*farewell = compose_disconnection(connection);
	else
		return false;
	return true;
}

static void say_farewell(const void *node, VISIT visit, int depth UNUSED)
{
	struct cm_connection *connection =
		container_of(*(uint32_t *const *)node, struct cm_connection, id);
	struct cm_message farewell;

	if ((visit == postorder || visit == leaf) &&
	    connection_compose_farewell(connection, &farewell))
		send_once(connection->exchange, &connection->way, &farewell);
}

void exchange_say_farewell(struct exchange *exchange)
{
	twalk(exchange->by_id, say_farewell);
}
