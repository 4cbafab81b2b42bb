/* SPDX-License-Identifier: BSD-3-Clause */
/* The transitions that a message from the peer causes. */
#include <errno.h>

#include "stack/cm/exchange.h"
#include "stack/cm/ip_header.h"
#include "stack/wire/envelope.h"

/* A peer's MRA gets no more than a few minutes. */
#define SERVICE_TIME_MAX 26
#define DATAGRAM_ACK_TIMEOUT 17
#define RELISTEN_WAIT_NS (900 * MILLISECOND)

struct cm_arrival {
	struct exchange *exchange;
	const struct cm_message *message;
	struct way way;
	uint64_t now_ns;
};

static void note(const struct cm_arrival *arrival, enum counter counter)
{
	count(arrival->exchange->counters, counter);
}

/* Answers from the message alone, with no connection behind it. */
static void answer(const struct cm_arrival *arrival, enum cm_kind kind, uint16_t reason)
{
	const struct cm_message *message = arrival->message;
	struct cm_message reply = {.kind = kind,
				   .transaction = message->transaction,
				   .sender_id = message->receiver_id,
				   .receiver_id = message->sender_id,
				   .service = message->service,
				   .reason = reason};

	if (message->kind != CM_REQ)
		reply.subject = message->kind == CM_REP ? CM_SUBJECT_REP : CM_SUBJECT_OTHER;
	send_once(arrival->exchange, &arrival->way, &reply);
}

static void refuse_request(const struct cm_arrival *arrival, enum cm_reason reason)
{
	if (arrival->message->kind == CM_REQ)
		answer(arrival, CM_REJ, reason);
	else
		answer(arrival, CM_SIDR_REP,
		       reason == CM_REASON_INVALID_SERVICE ? SIDR_NO_SERVICE : SIDR_REJECTED);
}

/* 12.9.8.3: a peer that offers a queue pair again has forgotten the connection that had it. */
static bool ends_stale(const struct cm_arrival *arrival, uint32_t qpn)
{
	struct cm_connection *old = find_by_peer_qpn(arrival->exchange, &arrival->way.remote, qpn);

	if (!old)
		return false;
	unlist_peer_qpn(old);
	/* We have asked it to, and only its answer is missing. */
	if (old->state == CONNECTION_AWAITS_DREP)
		return false;
	note(arrival, COUNTER_CM_STALE);
	if (old->state == CONNECTION_AWAITS_ACCEPT || old->state == CONNECTION_AWAITS_ESTABLISH) {
		connection_reject(old, CM_REASON_STALE, NULL, 0, arrival->now_ns);
		report(old, CM_EVENT_REJECTED, CM_REASON_STALE, NULL);
	} else {
		connection_disconnect(old, NULL, 0, arrival->now_ns);
	}
	return true;
}

static void on_duplicate_request(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	note(arrival, COUNTER_CM_DUPLICATES);
	if (connection->state == CONNECTION_AWAITS_ACCEPT && connection->type != IBV_QPT_UD)
		connection_ask_for_time(connection);
	else if (connection->state == CONNECTION_AWAITS_ACCEPT && connection->lifeline_port)
		connection_name_lifeline(connection);
	else if (connection->state == CONNECTION_AWAITS_RTU || connection->answers_again)
		send_again(connection);
	else if (connection->state == CONNECTION_TIME_WAIT)
		refuse_request(arrival, CM_REASON_STALE);
}

/* Returns the reason to refuse a REQ for what it says of the path, or 0 after adopting that. */
static enum cm_reason adopt_path(struct cm_arrival *arrival, enum ibv_mtu mtu)
{
	const struct cm_message *request = arrival->message;

	if (!gid_equal(&request->way.local, &arrival->way.remote) ||
	    !gid_equal(&request->way.remote, &arrival->way.local))
		return CM_REASON_INVALID_GID;
	/*
	 * On RoCE the request's SL and class stand, whatever its "subnet local" bit says: a router
	 * may have remarked the envelope, and one with no VLAN tag has no SL at all.
	 */
	arrival->way = request->way;
	arrival->way.local = request->way.remote;
	arrival->way.remote = request->way.local;
	if (!request->type)
		return CM_REASON_INVALID_TRANSPORT;
	return request->mtu < IBV_MTU_256 || request->mtu > mtu ? CM_REASON_INVALID_MTU : 0;
}

static void take_offer(struct cm_connection *connection, const struct cm_message *message)
{
	connection->send_psn = message->psn;
	connection->peer_lifeline_port = message->lifeline_port;
	connection->responder_resources = message->parameters.initiator_depth;
	connection->initiator_depth = message->parameters.responder_resources;
	connection->rnr_retry_count = message->parameters.rnr_retry_count;
}

static void admit(const struct cm_arrival *arrival, enum ibv_mtu mtu)
{
	const struct cm_message *request = arrival->message;
	struct cm_connection *connection = connection_create(arrival->exchange, NULL);
	int verdict = CM_REASON_NO_RESOURCES;

	if (connection) {
		connection->way = arrival->way;
		connection->service = request->service;
		connection->type = request->type;
		connection->mtu = request->kind == CM_REQ ? request->mtu : mtu;
		connection->ack_timeout =
			request->kind == CM_REQ ? request->ack_time : DATAGRAM_ACK_TIMEOUT;
		connection->transaction = request->transaction;
		connection->retry_count = request->parameters.retry_count;
		take_offer(connection, request);
		if (list_peer(connection, request->sender_id, request->parameters.qpn))
			verdict = arrival->exchange->ops->admit(connection, request);
	}
	if (verdict == ADMISSION_GRANTED) {
		connection->state = CONNECTION_AWAITS_ACCEPT;
		report(connection, CM_EVENT_REQUEST, 0, request);
		return;
	}
	if (verdict != ADMISSION_DROPPED)
		refuse_request(arrival, verdict);
	if (connection)
		close_connection(connection);
}

static void on_request(struct cm_arrival *arrival, enum ibv_mtu mtu)
{
	const struct cm_message *request = arrival->message;
	enum cm_reason fault = request->kind == CM_REQ ? adopt_path(arrival, mtu) : 0;
	struct cm_connection *known =
		find_by_peer_id(arrival->exchange, &arrival->way.remote, request->sender_id);

	if (fault) {
		note(arrival, COUNTER_CM_BAD_REQUEST);
		refuse_request(arrival, fault);
		return;
	}
	if (known && known->transaction == request->transaction) {
		on_duplicate_request(arrival, known);
		return;
	}
	/* IDs are drawn at random, so one whose connection is over may come again at any time. */
	if (known && known->state >= CONNECTION_AWAITS_DISCONNECT) {
		unlist_peer_id(known);
	} else if (known) {
		if (known->peer_qpn.listed)
			ends_stale(arrival, known->peer_qpn.number);
		refuse_request(arrival, CM_REASON_STALE);
		return;
	}
	if (request->kind == CM_REQ && ends_stale(arrival, request->parameters.qpn)) {
		refuse_request(arrival, CM_REASON_STALE);
		return;
	}
	admit(arrival, mtu);
}

static void on_first_reply(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	const struct cm_message *reply = arrival->message;
	uint32_t qpn =
		connection->type == IBV_QPT_XRC_SEND ? reply->xrc_qpn : reply->parameters.qpn;
	enum cm_reason fault = ends_stale(arrival, qpn) ? CM_REASON_STALE : 0;

	rest_in(connection, CONNECTION_AWAITS_ESTABLISH);
	if (!list_peer(connection, reply->sender_id, qpn))
		fault = CM_REASON_NO_RESOURCES;
	if (fault) {
		connection_reject(connection, fault, NULL, 0, arrival->now_ns);
		report(connection, CM_EVENT_REJECTED, fault, NULL);
		return;
	}
	take_offer(connection, reply);
	report(connection, CM_EVENT_REPLY, 0, reply);
}

/* Each of these returns false if the message is out of place in the connection's state. */

static bool on_reply(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	switch (connection->state) {
	case CONNECTION_AWAITS_REP:
		on_first_reply(arrival, connection);
		return true;
	case CONNECTION_AWAITS_ESTABLISH:
		connection_ask_for_time(connection);
		break;
	case CONNECTION_ESTABLISHED:
	case CONNECTION_AWAITS_DREP:
		answer(arrival, CM_RTU, 0);
		break;
	default:
		return false;
	}
	note(arrival, COUNTER_CM_DUPLICATES);
	return true;
}

static bool on_ready(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	if (connection->state == CONNECTION_AWAITS_RTU)
		connection_establish(connection);
	else if (connection->state >= CONNECTION_ESTABLISHED && !connection->answers_again)
		note(arrival, COUNTER_CM_DUPLICATES);
	else
		return false;
	return true;
}

static void take_hints(struct cm_connection *connection, const struct cm_message *receipt)
{
	connection->hinted_peer_id = receipt->sender_id;
	if (!receipt->lifeline_port)
		return;
	connection->peer_lifeline_port = receipt->lifeline_port;
	connection->exchange->ops->hear_lifeline(connection);
}

/* Once only, or a peer that never answers could hold us for ever. */
static bool on_more_time(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	const struct cm_message *message = arrival->message;

	if (connection->state == CONNECTION_AWAITS_REP && message->subject == CM_SUBJECT_REQ)
		take_hints(connection, message);
	else if (connection->state != CONNECTION_AWAITS_RTU || message->subject != CM_SUBJECT_REP)
		return false;
	if (!message->wait_time)
		return true;
	if (connection->extended)
		note(arrival, COUNTER_CM_DUPLICATES);
	else
		connection->give_up_ns +=
			ns_from_exponent(MIN(message->wait_time, SERVICE_TIME_MAX));
	connection->extended = true;
	return true;
}

/*
 * Two refusals can be mended without the user. A peer whose MTU is smaller gets a smaller one; and
 * one that still held our queue pair for a process that was killed has now let go of it. That one
 * may also remember our ID from an earlier connection, so it gets another.
 */
static bool requests_again(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	struct cm_message request;

	if (arrival->message->reason == CM_REASON_INVALID_MTU && connection->mtu > IBV_MTU_256)
		connection->mtu--;
	else if (arrival->message->reason == CM_REASON_STALE && !connection->met_stale &&
		 draw_id(connection))
		connection->met_stale = true;
	else
		return false;
	message_parse(&request, connection->last);
	request.sender_id = connection->id;
	request.mtu = connection->mtu;
	request.transaction = connection->transaction = draw_secret(arrival->exchange);
	/* The next retry sends it, by when a stale connection's DREQ has been answered. */
	message_build(&request, connection->last);
	if (arrival->message->reason == CM_REASON_INVALID_MTU)
		send_again(connection);
	return true;
}

/*
 * Some rdma_cm servers close their listener after one connection, tell the client over that to go
 * on, and only then listen again. A slower adapter hides the race. So a port to which we are still
 * connected gets a moment to come back, in any port space.
 */
static bool may_listen_again(const struct cm_arrival *arrival,
			     const struct cm_connection *connection)
{
	const struct cm_connection *latest =
		find_by_id(arrival->exchange, arrival->exchange->latest_id);
	int no_listener =
		connection->type == IBV_QPT_UD ? SIDR_NO_SERVICE : CM_REASON_INVALID_SERVICE;

	return arrival->message->reason == no_listener &&
	       service_has_ip_header(connection->service) && latest &&
	       latest->state == CONNECTION_ESTABLISHED &&
	       (uint16_t)latest->service == (uint16_t)connection->service &&
	       gid_equal(&latest->way.remote, &connection->way.remote) &&
	       arrival->now_ns < connection->first_sent_ns + RELISTEN_WAIT_NS;
}

static bool on_rejection(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	const struct cm_message *rejection = arrival->message;

	if (connection->state == CONNECTION_NEW ||
	    connection->state >= CONNECTION_AWAITS_DISCONNECT)
		return false;
	if (connection->state == CONNECTION_AWAITS_REP &&
	    (requests_again(arrival, connection) || may_listen_again(arrival, connection)))
		return true;
	if (connection->state >= CONNECTION_ESTABLISHED)
		end_connection(connection, -ECONNRESET, NULL, arrival->now_ns);
	else
		end_unmade(connection, rejection->reason, rejection, arrival->now_ns);
	return true;
}

static bool on_disconnect_request(const struct cm_arrival *arrival,
				  struct cm_connection *connection)
{
	/* Until our user has answered the REP, the peer's retries keep the news for us. */
	if (arrival->message->parameters.qpn != connection->qpn ||
	    connection->state == CONNECTION_AWAITS_ACCEPT ||
	    connection->state == CONNECTION_AWAITS_ESTABLISH)
		return false;
	/* It was sent after an RTU, which has been lost or overtaken. */
	if (connection->state == CONNECTION_AWAITS_RTU)
		connection_establish(connection);
	answer(arrival, CM_DREP, 0);
	if (connection->state == CONNECTION_AWAITS_REP) /* it has overtaken the REP */
		end_unmade(connection, CM_REASON_CONSUMER, NULL, arrival->now_ns);
	else if (connection->state <= CONNECTION_AWAITS_DREP)
		end_connection(connection, 0, arrival->message, arrival->now_ns);
	else
		note(arrival, COUNTER_CM_DUPLICATES);
	return true;
}

static bool on_disconnect_reply(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	if (connection->state == CONNECTION_AWAITS_DREP)
		end_connection(connection, 0, NULL, arrival->now_ns);
	else if (connection->state == CONNECTION_TIME_WAIT)
		note(arrival, COUNTER_CM_DUPLICATES); /* or the two DREQs crossed */
	else
		return false;
	return true;
}

static bool on_datagram_reply(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	const struct cm_message *reply = arrival->message;

	if (connection->state != CONNECTION_AWAITS_REP)
		return false;
	if (may_listen_again(arrival, connection))
		return true;
	close_connection(connection);
	report(connection, reply->reason == SIDR_VALID ? CM_EVENT_ESTABLISHED : CM_EVENT_REJECTED,
	       reply->reason, reply);
	return true;
}

static bool (*const handlers[])(const struct cm_arrival *, struct cm_connection *) = {
	[CM_MRA] = on_more_time,
	[CM_REJ] = on_rejection,
	[CM_REP] = on_reply,
	[CM_RTU] = on_ready,
	[CM_DREQ] = on_disconnect_request,
	[CM_DREP] = on_disconnect_reply,
	[CM_SIDR_REP] = on_datagram_reply,
};

/* SIDR has no MRA, but uroce names a lifeline by one. */
static bool is_of_its_protocol(const struct cm_message *message,
			       const struct cm_connection *connection)
{
	if (connection->type != IBV_QPT_UD)
		return message->kind != CM_SIDR_REP;
	return message->kind == CM_SIDR_REP || (message->kind == CM_MRA && !message->wait_time);
}

/*
 * A message counts only from the peer's address, and with the peer's ID. Until that is known, it
 * must repeat the request's transaction; or, as a DREQ, name the queue pair.
 */
static struct cm_connection *addressee(const struct cm_arrival *arrival)
{
	const struct cm_message *message = arrival->message;
	struct cm_connection *connection;

	if (message->kind == CM_REJ && !message->receiver_id)
		connection = find_by_peer_id(arrival->exchange, &arrival->way.remote,
					     message->sender_id);
	else
		connection = find_by_id(arrival->exchange, message->receiver_id);
	if (!connection || connection->state == CONNECTION_NEW ||
	    !gid_equal(&connection->way.remote, &arrival->way.remote) ||
	    !is_of_its_protocol(message, connection))
		return NULL;
	if (connection->peer_id.number)
		return connection->peer_id.number == message->sender_id ? connection : NULL;
	return message->kind == CM_DREQ || message->transaction == connection->transaction
		       ? connection
		       : NULL;
}

/* Tells a peer that waits for us that there is nothing here. These answers get none. */
static void on_unexpected(const struct cm_arrival *arrival, struct cm_connection *connection)
{
	enum cm_kind kind = arrival->message->kind;

	note(arrival, COUNTER_CM_UNEXPECTED);
	if (kind == CM_DREQ && !connection)
		answer(arrival, CM_DREP, 0);
	if (kind != CM_REP && kind != CM_RTU)
		return;
	if (connection && connection->answers_again)
		send_again(connection);
	else if (!connection || connection->state >= CONNECTION_AWAITS_DISCONNECT)
		answer(arrival, CM_REJ, CM_REASON_INVALID_ID);
}

void exchange_receive(struct exchange *exchange, const struct cm_message *message,
		      const struct way *arrival_way, enum ibv_mtu mtu, uint64_t now_ns)
{
	struct cm_arrival arrival = {exchange, message, *arrival_way, now_ns};
	struct cm_connection *connection;

	if (message_is_request(message)) {
		on_request(&arrival, mtu);
		return;
	}
	connection = addressee(&arrival);
	if (connection)
		arrival.way = connection->way;
	if (!connection || !handlers[message->kind](&arrival, connection))
		on_unexpected(&arrival, connection);
}
