/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/cm/fabric.h"

#include <criterion/criterion.h>
#include <string.h>

#include "stack/base/random.h"
#include "stack/net/qos.h"
#include "stack/wire/envelope.h"

#define LATENCY_NS (10 * MICROSECOND)
#define SERVER_QPNS 0x5000
#define ENDINGS (1U << CM_EVENT_REJECTED | 1U << CM_EVENT_UNREACHABLE | 1U << CM_EVENT_DISCONNECTED)

#define demand(condition) demand_that(condition, #condition)

struct fabric fabric;
static uint64_t first_seed;

/* Criterion's own assertion reports every success, which is slow in these loops. */
static void demand_that(bool truth, const char *text)
{
	if (!truth)
		cr_assert_fail("%s, with seed %ju", text, (uintmax_t)first_seed);
}

static struct side *side_at(const union ibv_gid *address)
{
	return gid_equal(address, &fabric.server.address) ? &fabric.server : &fabric.client;
}

static void launch(const struct way *way, const uint8_t *mad, uint64_t delay_ns)
{
	struct flight *flight = &fabric.flights[fabric.flight_count++];

	demand(fabric.flight_count < FLIGHTS_MAX);
	/* The envelope tells a receiver the addresses, but it has no SL, and is remarked. */
	*flight = (struct flight){
		.due_ns = fabric.now_ns + LATENCY_NS + delay_ns + fabric.sent,
		.way = {.local = way->remote, .remote = way->local, .hop_limit = 1}};
	memcpy(flight->mad, mad, MAD_LENGTH);
}

static void send_datagram(struct exchange *exchange UNUSED, const struct way *way,
			  const uint8_t *mad)
{
	enum fault fault = fabric.fault ? fabric.fault(fabric.sent) : FAULT_NONE;

	fabric.sent++;
	fabric.last_way = *way;
	demand(message_parse(&fabric.last_sent, mad));
	if (fault == FAULT_NONE || fault == FAULT_DOUBLE || fault == FAULT_ECHO)
		launch(way, mad, 0);
	if (fault == FAULT_DOUBLE)
		launch(way, mad, MICROSECOND);
	if (fault == FAULT_DELAY)
		launch(way, mad, 150 * MILLISECOND);
	if (fault == FAULT_DELAY_LONG || fault == FAULT_ECHO)
		launch(way, mad, 3 * SECOND);
}

static struct end *add_end(struct side *side, struct script script)
{
	struct end *end = &side->ends[side->end_count++];

	demand(side->end_count < ENDS_MAX);
	*end = (struct end){.side = side, .script = script};
	return end;
}

static int admit(struct cm_connection *connection, const struct cm_message *request UNUSED)
{
	struct side *side = container_of(connection->exchange, struct side, exchange);
	struct end *end;

	if (!side->listens)
		return CM_REASON_INVALID_SERVICE;
	end = add_end(side, side->script);
	end->connection = connection;
	connection->user = end;
	return ADMISSION_GRANTED;
}

static void plan(struct end *end, enum action action)
{
	end->next = action;
	end->due_ns = fabric.now_ns + end->script.thinking_ns;
}

static void report(struct cm_connection *connection, const struct cm_event *event)
{
	struct end *end = connection->user;

	/* Each comes at most once and in order, and there is one ending. */
	demand(end->events >> event->type == 0);
	demand(!(end->events & ENDINGS) || event->type == CM_EVENT_TIME_WAIT_EXIT);
	end->events |= 1U << event->type;
	end->status = event->status ? event->status : end->status;
	if (event->parameters.private_length)
		end->offer = event->parameters;
	if (event->type == CM_EVENT_REQUEST || event->type == CM_EVENT_REPLY)
		plan(end, end->script.on_offer);
	else if (event->type == CM_EVENT_ESTABLISHED)
		plan(end, end->script.on_established);
	else if (event->type == CM_EVENT_DISCONNECTED && !end->next)
		plan(end, DO_DISCONNECT);
}

static void hear_lifeline(struct cm_connection *connection)
{
	((struct end *)connection->user)->lifelines_heard++;
}

static bool waits_for_stopped(const struct cm_connection *connection)
{
	return side_at(&connection->way.remote)->stopped;
}

static void start_side(struct side *side, uint32_t number)
{
	static const struct exchange_ops ops = {send_datagram, admit, report, waits_for_stopped,
						hear_lifeline};

	side->exchange = (struct exchange){.ops = &ops,
					   .counters = &side->counters,
					   .guid = number,
					   .id_prefix = number,
					   .random = random_next(&fabric.random)};
	memset(&side->counters, 0, sizeof(side->counters));
	side->address = gid_from_ipv4(htobe32(0xc0000200 + number));
	side->mtu = IBV_MTU_4096;
	side->script = (struct script){.on_offer = DO_AGREE};
	side->listens = true;
	side->stopped = false;
	side->end_count = 0;
}

void fabric_start(uint64_t seed)
{
	first_seed = fabric.random = seed;
	fabric.now_ns = SECOND;
	fabric.fault = NULL;
	fabric.sent = fabric.flight_count = 0;
	start_side(&fabric.client, 1);
	start_side(&fabric.server, 2);
}

struct end *end_prepare(enum ibv_qp_type type, struct script script)
{
	struct end *end = add_end(&fabric.client, script);
	struct cm_connection *connection = connection_create(&fabric.client.exchange, end);

	demand(connection);
	connection->way = (struct way){.local = fabric.client.address,
				       .remote = fabric.server.address,
				       .hop_limit = HOP_LIMIT_DEFAULT};
	connection->service = SERVICE;
	connection->type = type;
	connection->mtu = fabric.client.mtu;
	connection->ack_timeout = 17;
	end->connection = connection;
	return end;
}

void end_connect(struct end *end, uint32_t qpn)
{
	struct cm_parameters offer = {.qpn = qpn,
				      .responder_resources = 3,
				      .initiator_depth = 5,
				      .private_length = sizeof("request"),
				      .private_data = "request"};

	demand(!connection_connect(end->connection, &offer, PATIENCE_NS, fabric.now_ns));
}

/* An action that the peer has overtaken is refused, as it would be for any user. */
void end_do(struct end *end, enum action action)
{
	struct cm_connection *connection = end->connection;
	struct cm_parameters offer = {.qpn = SERVER_QPNS + (uint32_t)(end - end->side->ends),
				      .qkey = 7,
				      .private_length = sizeof("reply"),
				      .private_data = "reply"};

	end->next = DO_NOTHING;
	if (!connection)
		return;
	if (action == DO_AGREE && end->side == &fabric.server) {
		connection_accept(connection, &offer, fabric.now_ns);
	} else if (action == DO_AGREE) {
		if (!connection_establish(connection))
			plan(end, end->script.on_established);
	} else if (action == DO_REJECT) {
		connection_reject(connection, CM_REASON_CONSUMER, "no", sizeof("no"),
				  fabric.now_ns);
	} else if (action == DO_DISCONNECT) {
		connection_disconnect(connection, "bye", sizeof("bye"), fabric.now_ns);
	} else if (action == DO_ABANDON) {
		end->connection = NULL;
		connection_abandon(connection, fabric.now_ns);
	}
}

static void land(struct flight *flight)
{
	struct flight landed = *flight;
	struct side *side = side_at(&landed.way.local);
	struct cm_message message;

	*flight = fabric.flights[--fabric.flight_count];
	message_parse(&message, landed.mad);
	exchange_receive(&side->exchange, &message, &landed.way, side->mtu, fabric.now_ns);
}

/* Serves one thing that is due, and returns 0; or returns when the next is. */
static uint64_t serve_side(struct side *side)
{
	uint64_t next_ns = timers_next_ns(&side->exchange.timers);

	if (side->stopped)
		return NEVER;
	if (exchange_expire(&side->exchange, fabric.now_ns))
		return 0;
	for (struct end *end = side->ends; end < side->ends + side->end_count; end++) {
		if (end->next && end->due_ns <= fabric.now_ns) {
			end_do(end, end->next);
			return 0;
		}
		if (end->next)
			next_ns = MIN(next_ns, end->due_ns);
	}
	return next_ns;
}

void fabric_run(uint64_t duration_ns)
{
	uint64_t end_ns = duration_ns == NEVER ? NEVER : fabric.now_ns + duration_ns;

	for (unsigned int steps = 0;; steps++) {
		uint64_t client_ns = serve_side(&fabric.client);
		uint64_t server_ns = serve_side(&fabric.server);
		uint64_t next_ns = MIN(client_ns, server_ns);
		struct flight *first = NULL;

		demand(steps < 100000);
		for (unsigned int i = 0; i < fabric.flight_count; i++)
			if (!side_at(&fabric.flights[i].way.local)->stopped &&
			    (!first || fabric.flights[i].due_ns < first->due_ns))
				first = &fabric.flights[i];
		if (first && first->due_ns <= fabric.now_ns) {
			land(first);
			continue;
		}
		if (first)
			next_ns = MIN(next_ns, first->due_ns);
		if (next_ns >= end_ns)
			return;
		fabric.now_ns = MAX(fabric.now_ns, next_ns);
	}
}

static void check_agreement(const struct side *side, const struct side *other)
{
	for (const struct end *end = side->ends; end < side->ends + side->end_count; end++) {
		const struct cm_connection *ours = end->connection;
		const struct cm_connection *theirs = NULL;

		if (!ours || ours->state == CONNECTION_CLOSED)
			continue;
		demand(ours->state == CONNECTION_ESTABLISHED);
		for (unsigned int i = 0; i < other->end_count; i++)
			if (other->ends[i].connection &&
			    other->ends[i].connection->id == ours->peer_id.number)
				theirs = other->ends[i].connection;
		demand(theirs && theirs->state == CONNECTION_ESTABLISHED &&
		       theirs->peer_id.number == ours->id && theirs->qpn == ours->peer_qpn.number &&
		       theirs->receive_psn == ours->send_psn && theirs->mtu == ours->mtu);
	}
}

static bool abandon_all(struct side *side)
{
	bool any = false;

	for (struct end *end = side->ends; end < side->ends + side->end_count; end++) {
		any |= end->connection != NULL;
		end_do(end, DO_ABANDON);
	}
	return any;
}

static void check_empty(struct exchange *exchange)
{
	demand(!exchange->connections && !exchange->orphan_count && !exchange->timers.count);
	demand(!exchange->by_id && !exchange->by_peer_id && !exchange->by_peer_qpn);
	timers_free(&exchange->timers);
}

void fabric_finish(void)
{
	fabric_run(NEVER);
	check_agreement(&fabric.client, &fabric.server);
	check_agreement(&fabric.server, &fabric.client);
	abandon_all(&fabric.client);
	do
		fabric_run(NEVER);
	while (abandon_all(&fabric.server));
	check_empty(&fabric.client.exchange);
	check_empty(&fabric.server.exchange);
}
