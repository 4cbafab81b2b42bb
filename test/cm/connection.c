/* SPDX-License-Identifier: BSD-3-Clause */
/* The rules of the state machines, one at a time. */
#include <criterion/criterion.h>
#include <errno.h>

#include "stack/base/random.h"
#include "stack/net/qos.h"
#include "test/cm/fabric.h"

static const struct script agreeable = {.on_offer = DO_AGREE};
static struct end *const server = fabric.server.ends;

static void start(void)
{
	fabric_start(1);
}

TestSuite(connection, .init = start);

/* The fabric's last checks end each body. */
#define SCENARIO(name)                                                                             \
	static void name(void);                                                                    \
	Test(connection, name) {                                                                   \
		name();                                                                            \
		fabric_finish();                                                                   \
	}                                                                                          \
	static void name(void)

static struct end *connect_and_run(enum ibv_qp_type type, uint32_t qpn, uint64_t duration_ns)
{
	struct end *client = end_prepare(type, agreeable);

	end_connect(client, qpn);
	fabric_run(duration_ns);
	return client;
}

static enum fault lose_none(unsigned int number UNUSED)
{
	return FAULT_NONE;
}

static enum fault lose_all(unsigned int number UNUSED)
{
	return FAULT_LOSE;
}

static enum fault lose_after_the_reply(unsigned int number)
{
	return number < 2 ? FAULT_NONE : FAULT_LOSE;
}

static void inject_into(struct side *side, const struct cm_message *message,
			const union ibv_gid *from)
{
	struct way way = {.local = side->address, .remote = *from};

	exchange_receive(&side->exchange, message, &way, IBV_MTU_4096, fabric.now_ns);
}

static void inject(const struct cm_message *message, const union ibv_gid *from)
{
	inject_into(&fabric.server, message, from);
}

SCENARIO(offers_cross_in_three_messages)
{
	struct end *client = connect_and_run(IBV_QPT_RC, 0x1234, NEVER);

	cr_assert_eq(fabric.sent, 3);
	cr_assert(end_saw(server, CM_EVENT_ESTABLISHED));
	cr_assert_str_eq((char *)server->offer.private_data, "request");
	cr_assert_str_eq((char *)client->offer.private_data, "reply");
	cr_assert(server->offer.private_length == 92 && client->offer.private_length == 196);
	cr_assert(server->offer.qpn == 0x1234 && client->offer.qpn == server->connection->qpn);
	cr_assert(server->offer.responder_resources == 5 && server->offer.initiator_depth == 3);
}

/* The request is not "subnet local", and its envelope has neither SL nor class. */
SCENARIO(the_passive_side_keeps_the_requests_sl_and_class)
{
	for (unsigned int tos = 0; tos <= UINT8_MAX; tos++) {
		struct end *client = end_prepare(IBV_QPT_RC, agreeable);
		const struct way *way;

		client->connection->way.traffic_class = tos;
		client->connection->way.sl = tos % 16;
		client->connection->way.flow_label = 0xabc00 + tos;
		end_connect(client, 0x1000);
		fabric_run(NEVER);
		end_do(server, DO_DISCONNECT);
		/* Both its queue pair's path, and that of its own messages. */
		for (way = &server->connection->way; way;
		     way = way == &fabric.last_way ? NULL : &fabric.last_way)
			cr_assert(way->traffic_class == tos && way->sl == tos % 16 &&
					  way->flow_label == 0xabc00 + tos &&
					  way->hop_limit == HOP_LIMIT_DEFAULT,
				  "TOS %u became %u, with SL %u", tos, way->traffic_class, way->sl);
		fabric_finish();
		start();
	}
}

SCENARIO(no_listener_is_refused_at_once)
{
	struct end *client = end_prepare(IBV_QPT_RC, agreeable);
	struct end *datagram = end_prepare(IBV_QPT_UD, agreeable);

	fabric.server.listens = false;
	end_connect(client, 1);
	end_connect(datagram, 2);
	fabric_run(MILLISECOND);
	cr_assert(end_saw(client, CM_EVENT_REJECTED) &&
		  client->status == CM_REASON_INVALID_SERVICE);
	cr_assert(end_saw(datagram, CM_EVENT_REJECTED) && datagram->status == SIDR_NO_SERVICE);
	cr_assert_eq(fabric.server.exchange.connections, 0);
}

/* As perftest's server does. */
SCENARIO(a_port_that_we_are_connected_to_gets_a_moment_to_listen_again)
{
	struct end *first = connect_and_run(IBV_QPT_RC, 1, NEVER);
	struct end *datagram;
	struct end *second;

	fabric.server.listens = false;
	cr_assert(end_saw(connect_and_run(IBV_QPT_RC, 2, SECOND), CM_EVENT_REJECTED));
	second = connect_and_run(IBV_QPT_RC, 3, 100 * MILLISECOND);
	datagram = connect_and_run(IBV_QPT_UD, 0, 100 * MILLISECOND);
	fabric.server.listens = true;
	fabric_run(NEVER);
	cr_assert(end_saw(datagram, CM_EVENT_ESTABLISHED));
	cr_assert_eq(second->connection->state, CONNECTION_ESTABLISHED);
	end_do(first, DO_DISCONNECT);
	end_do(second, DO_DISCONNECT);
	fabric.server.listens = false;
	cr_assert(end_saw(connect_and_run(IBV_QPT_RC, 4, MILLISECOND), CM_EVENT_REJECTED));
}

static enum fault lose_the_rejection(unsigned int number)
{
	return number == 1 ? FAULT_LOSE : FAULT_NONE;
}

SCENARIO(a_lost_rejection_is_repeated_with_its_private_data)
{
	struct end *client;

	fabric.fault = lose_the_rejection;
	fabric.server.script.on_offer = DO_REJECT;
	client = connect_and_run(IBV_QPT_RC, 1, NEVER);
	cr_assert_eq(client->status, CM_REASON_CONSUMER);
	cr_assert_str_eq((char *)client->offer.private_data, "no");
	cr_assert_eq(fabric.server.end_count, 1);
	cr_assert_eq(side_counted(&fabric.server, COUNTER_CM_DUPLICATES), 1);
}

SCENARIO(silence_ends_in_unreachable_within_the_advertised_retries)
{
	struct end *client;

	fabric.fault = lose_all;
	client = connect_and_run(IBV_QPT_RC, 1, PATIENCE_NS + 1);
	cr_assert(end_saw(client, CM_EVENT_UNREACHABLE) && client->status == -ETIMEDOUT);
	cr_assert_eq(side_counted(&fabric.client, COUNTER_CM_RETRIES), 15);
	cr_assert_eq(side_counted(&fabric.client, COUNTER_CM_TIMEOUTS), 1);
	cr_assert(fabric.last_sent.kind == CM_REJ && fabric.last_sent.reason == CM_REASON_TIMEOUT);
}

SCENARIO(an_mra_buys_time_once)
{
	struct end *patient;
	struct end *abandoned;

	fabric.server.script.thinking_ns = PATIENCE_NS + 20 * SECOND;
	patient = connect_and_run(IBV_QPT_RC, 1, NEVER);
	cr_assert_eq(patient->connection->state, CONNECTION_ESTABLISHED);
	fabric.server.script.on_offer = DO_NOTHING;
	abandoned = connect_and_run(IBV_QPT_RC, 2, NEVER);
	cr_assert(end_saw(abandoned, CM_EVENT_UNREACHABLE));
	cr_assert_eq(server[1].status, CM_REASON_TIMEOUT);
}

static void stop_for_ten_minutes(struct side *side)
{
	uint64_t end_ns = fabric.now_ns + 600 * SECOND;

	side->stopped = true;
	fabric_run(end_ns - fabric.now_ns);
	fabric.now_ns = end_ns;
	side->stopped = false;
}

SCENARIO(a_handshake_outlasts_a_stop_at_any_step)
{
	fabric.server.script.thinking_ns = 10 * MICROSECOND;
	for (uint32_t step = 0; step < 16; step++) {
		struct end *client =
			connect_and_run(IBV_QPT_RC, step + 1, step / 2 * (6 * MICROSECOND));

		stop_for_ten_minutes(step % 2 ? &fabric.server : &fabric.client);
		fabric_run(NEVER);
		cr_assert_eq(client->connection->state, CONNECTION_ESTABLISHED, "step %u", step);
		cr_assert(end_saw(&server[step], CM_EVENT_ESTABLISHED), "step %u", step);
	}
}

SCENARIO(a_disconnect_does_not_wait_for_a_stopped_peer)
{
	struct end *client = connect_and_run(IBV_QPT_RC, 1, NEVER);

	end_do(client, DO_DISCONNECT);
	stop_for_ten_minutes(&fabric.server);
	cr_assert(end_saw(client, CM_EVENT_DISCONNECTED));
	fabric_run(NEVER);
	cr_assert(end_saw(server, CM_EVENT_DISCONNECTED));
	cr_assert_str_eq((char *)server->offer.private_data, "bye");
}

SCENARIO(data_before_the_rtu_establishes)
{
	fabric.fault = lose_after_the_reply;
	connect_and_run(IBV_QPT_RC, 1, MILLISECOND);
	cr_assert_not(end_saw(server, CM_EVENT_ESTABLISHED));
	cr_assert_eq(connection_establish(server->connection), 0);
	cr_assert(end_saw(server, CM_EVENT_ESTABLISHED));
	cr_assert_eq(connection_establish(server->connection), -EISCONN);
	fabric_run(NEVER);
	cr_assert_eq(side_counted(&fabric.server, COUNTER_CM_RETRIES), 0);
}

SCENARIO(crossed_disconnects_need_no_retry)
{
	struct end *client = connect_and_run(IBV_QPT_RC, 1, NEVER);

	end_do(client, DO_DISCONNECT);
	end_do(server, DO_DISCONNECT);
	fabric_run(MILLISECOND);
	cr_assert(end_saw(client, CM_EVENT_DISCONNECTED) && end_saw(server, CM_EVENT_DISCONNECTED));
	cr_assert_not(end_saw(client, CM_EVENT_TIME_WAIT_EXIT));
	fabric_run(NEVER);
	cr_assert(end_saw(client, CM_EVENT_TIME_WAIT_EXIT) && !client->status && !server->status);
	cr_assert_eq(fabric.sent, 3 + 4);
}

SCENARIO(an_unanswered_disconnect_still_ends)
{
	struct end *client = connect_and_run(IBV_QPT_RC, 1, NEVER);

	fabric.fault = lose_all;
	end_do(client, DO_DISCONNECT);
	fabric_run(NEVER);
	cr_assert(end_saw(client, CM_EVENT_DISCONNECTED) && client->status == -ETIMEDOUT);
	connection_lose_peer(server->connection, fabric.now_ns);
	cr_assert(end_saw(server, CM_EVENT_DISCONNECTED) && server->status == -ECONNRESET);
}

/* As when a client is killed without a word, and started again. */
SCENARIO(a_queue_pair_offered_again_ends_the_stale_connection)
{
	struct end *first = connect_and_run(IBV_QPT_RC, 1, NEVER);
	struct end *second;

	connection_lose_peer(first->connection, fabric.now_ns);
	cr_assert_eq(side_counted(&fabric.client, COUNTER_CM_PEER_DIED), 1);
	second = connect_and_run(IBV_QPT_RC, 1, NEVER);
	cr_assert(end_saw(server, CM_EVENT_DISCONNECTED));
	cr_assert_eq(side_counted(&fabric.server, COUNTER_CM_STALE), 1);
	cr_assert_eq(second->connection->state, CONNECTION_ESTABLISHED);
}

static enum fault lose_the_first_drep(unsigned int number)
{
	return number == 4 ? FAULT_LOSE : FAULT_NONE;
}

SCENARIO(a_queue_pair_may_be_offered_again_before_its_drep_arrives)
{
	struct end *first = connect_and_run(IBV_QPT_RC, 1, NEVER);
	struct cm_parameters same = {.qpn = server->connection->qpn};
	struct end *second;

	fabric.fault = lose_the_first_drep;
	fabric.server.script.on_offer = DO_NOTHING;
	end_do(first, DO_DISCONNECT);
	fabric_run(MILLISECOND);
	second = connect_and_run(IBV_QPT_RC, 2, MILLISECOND);
	cr_assert_eq(connection_accept(server[1].connection, &same, fabric.now_ns), 0);
	fabric_run(MILLISECOND);
	cr_assert_eq(first->connection->state, CONNECTION_AWAITS_DREP);
	cr_assert_eq(second->connection->state, CONNECTION_ESTABLISHED);
	fabric_run(NEVER);
	cr_assert(end_saw(first, CM_EVENT_DISCONNECTED) && !first->status);
}

SCENARIO(the_smaller_mtu_is_agreed)
{
	fabric.server.mtu = IBV_MTU_1024;
	cr_assert_eq(connect_and_run(IBV_QPT_RC, 1, MILLISECOND)->connection->mtu, IBV_MTU_1024);
	cr_assert(end_saw(server, CM_EVENT_ESTABLISHED));
	cr_assert_eq(side_counted(&fabric.server, COUNTER_CM_BAD_REQUEST), 2);
}

SCENARIO(a_farewell_disconnects_the_peer)
{
	struct end *client = connect_and_run(IBV_QPT_RC, 1, NEVER);

	exchange_say_farewell(&fabric.client.exchange);
	fabric_run(NEVER);
	cr_assert(end_saw(server, CM_EVENT_DISCONNECTED) && !server->status);
	end_do(client, DO_ABANDON);
}

SCENARIO(only_the_peer_can_end_a_connection)
{
	struct end *client = connect_and_run(IBV_QPT_RC, 1, NEVER);
	struct cm_message right = {.kind = CM_DREQ,
				   .sender_id = client->connection->id,
				   .receiver_id = server->connection->id,
				   .parameters.qpn = server->connection->qpn};
	struct cm_message wrong[] = {right, right, right};

	fabric.fault = lose_all;
	wrong[0].sender_id++;
	wrong[1].receiver_id++;
	wrong[2].parameters.qpn++;
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		inject(&wrong[i], &fabric.client.address);
	inject(&right, &fabric.server.address);
	cr_assert_eq(server->connection->state, CONNECTION_ESTABLISHED);
	cr_assert_eq(side_counted(&fabric.server, COUNTER_CM_UNEXPECTED), 4);
	inject(&right, &fabric.client.address);
	cr_assert(end_saw(server, CM_EVENT_DISCONNECTED));
	end_do(client, DO_ABANDON);
}

/* Every field is right but the address. Each pause finds the two ends in other states. */
SCENARIO(no_message_from_elsewhere_touches_a_connection_in_any_state)
{
	const union ibv_gid elsewhere = {.raw = {0x20, 0x01, 0x0d, 0xb8, [15] = 99}};
	struct end *ends[] = {connect_and_run(IBV_QPT_RC, 1, 11 * MICROSECOND), server};
	unsigned int states = 0;

	fabric.client.listens = fabric.server.listens = false;
	for (unsigned int pause = 0; pause < 12; pause++) {
		struct end *end = ends[pause % 2];
		struct cm_connection before = *end->connection;
		unsigned int events = end->events;

		fabric.fault = lose_all;
		for (enum cm_kind kind = CM_REQ; kind <= CM_SIDR_REP; kind++) {
			struct cm_message message = {
				.kind = kind,
				.transaction = before.transaction,
				.sender_id = ends[!(pause % 2)]->connection->id,
				.receiver_id = before.id,
				.way = {.local = before.way.remote, .remote = before.way.local},
				.type = IBV_QPT_RC,
				.mtu = IBV_MTU_256,
				.parameters.qpn = before.qpn};

			inject_into(end->side, &message, &elsewhere);
		}
		fabric.fault = lose_none;
		cr_assert(end->connection->state == before.state && end->events == events);
		cr_assert_eq(end->connection->give_up_ns, before.give_up_ns);
		states |= 1U << before.state;
		if (pause % 2)
			fabric_run(11 * MICROSECOND);
		if (pause == 5)
			end_do(ends[0], DO_DISCONNECT);
	}
	cr_assert_geq(__builtin_popcount(states), 5);
}

SCENARIO(an_answer_must_repeat_the_requests_transaction)
{
	static const enum cm_kind answers[] = {CM_MRA, CM_REJ, CM_REP, CM_SIDR_REP};

	fabric.fault = lose_all;
	for (uint32_t i = 0; i < ARRAY_SIZE(answers); i++) {
		struct end *client =
			connect_and_run(answers[i] == CM_SIDR_REP ? IBV_QPT_UD : IBV_QPT_RC, i, 1);
		struct cm_message answer = {.kind = answers[i],
					    .transaction = client->connection->transaction + 1,
					    .sender_id = 1,
					    .receiver_id = client->connection->id};

		inject_into(&fabric.client, &answer, &fabric.server.address);
		cr_assert_eq(side_counted(&fabric.client, COUNTER_CM_UNEXPECTED), i + 1);
		answer.transaction--;
		inject_into(&fabric.client, &answer, &fabric.server.address);
		cr_assert_eq(side_counted(&fabric.client, COUNTER_CM_UNEXPECTED), i + 1);
		end_do(client, DO_ABANDON);
	}
}

/* Rewinding the client's random numbers makes it draw the ID of a connection that it has forgotten.
 */
static struct end *connect_with_the_same_id(bool told_the_server)
{
	uint64_t random = fabric.client.exchange.random;
	struct end *first = connect_and_run(IBV_QPT_RC, 1, NEVER);
	struct end *second;

	fabric.fault = told_the_server ? lose_none : lose_all;
	server->script.thinking_ns = 1000 * SECOND;
	end_do(first, DO_ABANDON);
	fabric_run(100 * SECOND);
	cr_assert(server->connection->peer_id.listed);
	fabric.fault = lose_none;
	fabric.client.exchange.random = random;
	second = end_prepare(IBV_QPT_RC, agreeable);
	cr_assert_eq(second->connection->id, server->connection->peer_id.number);
	fabric.client.exchange.random = 99;
	end_connect(second, 2);
	fabric_run(NEVER);
	return second;
}

SCENARIO(an_id_may_come_again_while_the_peers_user_keeps_the_ended_connection)
{
	cr_assert_eq(connect_with_the_same_id(true)->connection->state, CONNECTION_ESTABLISHED);
	cr_assert_eq(side_counted(&fabric.server, COUNTER_CM_STALE), 0);
}

SCENARIO(an_id_that_the_peer_takes_for_stale_is_replaced)
{
	struct cm_connection *second = connect_with_the_same_id(false)->connection;

	cr_assert_eq(second->state, CONNECTION_ESTABLISHED);
	cr_assert_neq(second->id, server->connection->peer_id.number);
}

SCENARIO(a_request_must_name_its_envelopes_addresses_and_a_transport)
{
	struct cm_message request = {
		.kind = CM_REQ,
		.service = SERVICE,
		.mtu = IBV_MTU_256,
		.way = {.local = fabric.client.address, .remote = fabric.server.address}};

	inject(&request, &fabric.client.address);
	cr_assert_eq(fabric.last_sent.reason, CM_REASON_INVALID_TRANSPORT);
	request.type = IBV_QPT_RC;
	inject(&request, &fabric.server.address);
	cr_assert_eq(fabric.last_sent.reason, CM_REASON_INVALID_GID);
	cr_assert_eq(fabric.server.end_count, 0);
}

SCENARIO(orphans_are_bounded)
{
	fabric.fault = lose_all;
	for (unsigned int i = 0; i < 2 * ORPHANS_MAX; i++) {
		struct end *client = end_prepare(IBV_QPT_RC, agreeable);

		end_connect(client, i);
		end_do(client, DO_ABANDON);
		fabric.client.end_count = 0;
	}
	cr_assert_eq(fabric.client.exchange.connections, ORPHANS_MAX);
}

/* The fabric checks that events stay in order, and that nothing is left. */
SCENARIO(any_message_in_any_state_is_survived)
{
	for (uint64_t seed = 0; seed < 3000; seed++) {
		struct end *client;

		fabric_finish();
		fabric_start(seed);
		client = connect_and_run(IBV_QPT_RC, 1, (11 + seed % 4 * 10) * MICROSECOND);
		for (int i = 0; i < 4; i++) {
			struct cm_message message = {.sender_id = client->connection->id,
						     .receiver_id = server->connection->id,
						     .parameters.qpn = server->connection->qpn,
						     .way = client->connection->way,
						     .type = IBV_QPT_RC,
						     .mtu = IBV_MTU_256};

			message.kind = CM_REQ + random_below(&fabric.random, 9);
			message.reason = message.subject = random_below(&fabric.random, 4);
			inject(&message, &fabric.client.address);
		}
		end_do(client, DO_ABANDON);
		end_do(server, DO_ABANDON);
	}
}

SCENARIO(an_mra_names_the_lifeline_and_the_servers_id)
{
	struct end *client;

	fabric.server.script.on_offer = DO_NOTHING;
	client = connect_and_run(IBV_QPT_RC, 1, MILLISECOND);
	client->connection->lifeline_port = 3000;
	server->connection->lifeline_port = 4000;
	connection_name_lifeline(server->connection);
	fabric_run(MILLISECOND);
	cr_assert_not(client->connection->extended);
	cr_assert(client->lifelines_heard == 1 && client->connection->peer_lifeline_port == 4000);
	end_do(client, DO_ABANDON);
	cr_assert_eq(fabric.last_sent.receiver_id, server->connection->id);
	fabric_run(MILLISECOND);
	cr_assert(end_saw(server, CM_EVENT_REJECTED) && server->status == CM_REASON_TIMEOUT);
}
