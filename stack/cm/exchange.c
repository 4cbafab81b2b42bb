/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/cm/exchange.h"

#include <errno.h>
#include <search.h>
#include <string.h>

#include "stack/base/random.h"

/* Much sooner than Linux's four seconds: every CM must take duplicates in its stride. */
#define FIRST_RETRY_NS (32 * MILLISECOND)
#define LONGEST_RETRY_NS (4 * SECOND)
/* A timer that is served this late shows that our own process was stopped. */
#define OVERSLEPT_NS SECOND
#define TIME_WAIT_MIN_NS (100 * MILLISECOND)
#define TIME_WAIT_MAX_NS (10 * SECOND)
#define ID_MASK ((1U << CONNECTION_ID_BITS) - 1)
/* So that a free ID is soon drawn. */
#define CONNECTIONS_MAX 1000000

static int compare_ids(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a;
	uint32_t right = *(const uint32_t *)b;

	return (left > right) - (left < right);
}

static int compare_peers(const void *a, const void *b)
{
	const struct peer_key *left = a;
	const struct peer_key *right = b;
	int order = compare_ids(&left->number, &right->number);

	return order ? order : memcmp(&left->address, &right->address, sizeof(left->address));
}

struct cm_connection *find_by_id(struct exchange *exchange, uint32_t id)
{
	uint32_t **found = tfind(&id, &exchange->by_id, compare_ids);

	return found ? container_of(*found, struct cm_connection, id) : NULL;
}

struct cm_connection *find_by_peer_id(struct exchange *exchange, const union ibv_gid *address,
				      uint32_t id)
{
	struct peer_key key = {.address = *address, .number = id};
	struct peer_key **found = tfind(&key, &exchange->by_peer_id, compare_peers);

	return found ? container_of(*found, struct cm_connection, peer_id) : NULL;
}

struct cm_connection *find_by_peer_qpn(struct exchange *exchange, const union ibv_gid *address,
				       uint32_t qpn)
{
	struct peer_key key = {.address = *address, .number = qpn};
	struct peer_key **found = tfind(&key, &exchange->by_peer_qpn, compare_peers);

	return found ? container_of(*found, struct cm_connection, peer_qpn) : NULL;
}

static bool list_key(struct peer_key *key, void **tree)
{
	struct peer_key **node = tsearch(key, tree, compare_peers);

	key->listed = node && *node == key;
	return node;
}

static void unlist_key(struct peer_key *key, void **tree)
{
	if (key->listed)
		tdelete(key, tree, compare_peers);
	key->listed = false;
}

bool list_peer(struct cm_connection *connection, uint32_t id, uint32_t qpn)
{
	struct exchange *exchange = connection->exchange;

	connection->peer_id = (struct peer_key){.address = connection->way.remote, .number = id};
	connection->peer_qpn = (struct peer_key){.address = connection->way.remote, .number = qpn};
	/* Only a request is looked for by its sender's ID, and one for UD names no queue pair. */
	if (connection->state == CONNECTION_NEW &&
	    !list_key(&connection->peer_id, &exchange->by_peer_id))
		return false;
	return connection->type == IBV_QPT_UD ||
	       list_key(&connection->peer_qpn, &exchange->by_peer_qpn);
}

void unlist_peer_id(struct cm_connection *connection)
{
	unlist_key(&connection->peer_id, &connection->exchange->by_peer_id);
}

void unlist_peer_qpn(struct cm_connection *connection)
{
	unlist_key(&connection->peer_qpn, &connection->exchange->by_peer_qpn);
}

uint64_t draw_secret(struct exchange *exchange)
{
	if (exchange->random)
		return random_next(&exchange->random);
	if (!exchange->secrets_left) {
		arc4random_buf(exchange->secrets, sizeof(exchange->secrets));
		exchange->secrets_left = ARRAY_SIZE(exchange->secrets);
	}
	return exchange->secrets[--exchange->secrets_left];
}

bool draw_id(struct cm_connection *connection)
{
	struct exchange *exchange = connection->exchange;
	uint32_t **node;

	if (connection->id)
		tdelete(&connection->id, &exchange->by_id, compare_ids);
	do {
		connection->id = exchange->id_prefix << CONNECTION_ID_BITS |
				 (uint32_t)(draw_secret(exchange) % ID_MASK + 1);
		node = tsearch(&connection->id, &exchange->by_id, compare_ids);
	} while (node && *node != &connection->id);
	if (!node)
		connection->id = 0;
	return node;
}

struct cm_connection *connection_create(struct exchange *exchange, void *user)
{
	/* With room for every orphan from the start, the table does not follow the rate of churn.
	 */
	uint32_t timers = exchange->connections - exchange->orphan_count + ORPHANS_MAX + 1;
	struct cm_connection *connection;

	if (exchange->connections >= CONNECTIONS_MAX || timers_reserve(&exchange->timers, timers))
		return NULL;
	connection = malloc(sizeof(*connection));
	if (!connection)
		return NULL;
	*connection = (struct cm_connection){.exchange = exchange, .user = user};
	if (!draw_id(connection)) {
		free(connection);
		return NULL;
	}
	connection->receive_psn = draw_secret(exchange) & PSN_MASK;
	exchange->connections++;
	return connection;
}

void close_connection(struct cm_connection *connection)
{
	struct exchange *exchange = connection->exchange;

	rest_in(connection, CONNECTION_CLOSED);
	unlist_peer_id(connection);
	unlist_peer_qpn(connection);
	if (connection->user)
		return;
	if (list_linked(&connection->orphan))
		exchange->orphan_count--;
	list_remove(&connection->orphan);
	tdelete(&connection->id, &exchange->by_id, compare_ids);
	exchange->connections--;
	free(connection);
}

void make_orphan(struct cm_connection *connection)
{
	struct exchange *exchange = connection->exchange;

	if (!exchange->orphan_count++)
		list_init(&exchange->orphans);
	list_append(&exchange->orphans, &connection->orphan);
	if (exchange->orphan_count > ORPHANS_MAX)
		close_connection(
			container_of(exchange->orphans.next, struct cm_connection, orphan));
}

void report(struct cm_connection *connection, enum cm_event_type type, int status,
	    const struct cm_message *cause)
{
	struct cm_event event = {.type = type, .status = status};

	if (!connection->user)
		return;
	if (cause) {
		event.parameters = cause->parameters;
		event.parameters.responder_resources = cause->parameters.initiator_depth;
		event.parameters.initiator_depth = cause->parameters.responder_resources;
		if (connection->type != IBV_QPT_UD)
			event.parameters.qpn = connection->peer_qpn.number;
	}
	connection->exchange->ops->report(connection, &event);
}

struct cm_message compose(const struct cm_connection *connection, enum cm_kind kind)
{
	return (struct cm_message){.kind = kind,
				   .transaction = connection->transaction,
				   .sender_id = connection->id,
				   .receiver_id = connection->peer_id.number,
				   .service = connection->service};
}

void send_once(struct exchange *exchange, const struct way *way, const struct cm_message *message)
{
	uint8_t mad[MAD_LENGTH];

	message_build(message, mad);
	exchange->ops->send(exchange, way, mad);
}

void send_again(struct cm_connection *connection)
{
	connection->exchange->ops->send(connection->exchange, &connection->way, connection->last);
}

void send_and_keep(struct cm_connection *connection, const struct cm_message *message)
{
	message_build(message, connection->last);
	send_again(connection);
}

static void wait_for_answer(struct cm_connection *connection, uint64_t now_ns)
{
	timer_start(&connection->exchange->timers, &connection->timer,
		    MIN(now_ns + connection->interval_ns, connection->give_up_ns));
	connection->interval_ns = MIN(2 * connection->interval_ns, LONGEST_RETRY_NS);
}

void send_until_answered(struct cm_connection *connection, const struct cm_message *message,
			 enum cm_state state, uint64_t patience_ns, uint64_t now_ns)
{
	connection->state = state;
	connection->extended = false;
	connection->interval_ns = FIRST_RETRY_NS;
	connection->first_sent_ns = now_ns;
	connection->give_up_ns = now_ns + patience_ns;
	send_and_keep(connection, message);
	wait_for_answer(connection, now_ns);
}

void rest_in(struct cm_connection *connection, enum cm_state state)
{
	connection->state = state;
	timer_stop(&connection->exchange->timers, &connection->timer);
}

void enter_time_wait(struct cm_connection *connection, uint64_t now_ns)
{
	uint64_t wait_ns = 2 * ns_from_exponent(connection->ack_timeout);

	connection->state = CONNECTION_TIME_WAIT;
	unlist_peer_qpn(connection);
	timer_start(&connection->exchange->timers, &connection->timer,
		    now_ns + MIN(MAX(wait_ns, TIME_WAIT_MIN_NS), TIME_WAIT_MAX_NS));
}

void leave_time_wait(struct cm_connection *connection)
{
	if (connection->reports_exit)
		report(connection, CM_EVENT_TIME_WAIT_EXIT, 0, NULL);
	close_connection(connection);
}

void become_established(struct cm_connection *connection)
{
	rest_in(connection, CONNECTION_ESTABLISHED);
	count(connection->exchange->counters, COUNTER_CM_ESTABLISHED);
}

void end_unmade(struct cm_connection *connection, int reason, const struct cm_message *cause,
		uint64_t now_ns)
{
	enter_time_wait(connection, now_ns);
	report(connection, CM_EVENT_REJECTED, reason, cause);
}

void end_connection(struct cm_connection *connection, int status, const struct cm_message *cause,
		    uint64_t now_ns)
{
	unlist_peer_qpn(connection);
	if (connection->state == CONNECTION_AWAITS_DREP)
		enter_time_wait(connection, now_ns);
	else
		rest_in(connection, CONNECTION_AWAITS_DISCONNECT);
	report(connection, CM_EVENT_DISCONNECTED, status, cause);
}

static void give_up(struct cm_connection *connection, uint64_t now_ns)
{
	count(connection->exchange->counters, COUNTER_CM_TIMEOUTS);
	if (connection->state == CONNECTION_AWAITS_DREP) {
		end_connection(connection, -ETIMEDOUT, NULL, now_ns);
		return;
	}
	connection_reject(connection, CM_REASON_TIMEOUT, NULL, 0, now_ns);
	report(connection, CM_EVENT_UNREACHABLE, -ETIMEDOUT, NULL);
}

/*
 * Time in which either process is stopped does not count against a handshake. A DREQ is given up
 * on time, since it stays in the stopped peer's ring.
 */
static void retry(struct cm_connection *connection, uint64_t now_ns)
{
	struct exchange *exchange = connection->exchange;

	if (now_ns > connection->timer.due_ns + OVERSLEPT_NS)
		connection->give_up_ns = MAX(connection->give_up_ns, now_ns + LONGEST_RETRY_NS);
	if (connection->state != CONNECTION_AWAITS_DREP &&
	    exchange->ops->waits_for_stopped(connection)) {
		connection->give_up_ns = MAX(connection->give_up_ns, now_ns + PATIENCE_NS);
	} else if (now_ns >= connection->give_up_ns) {
		give_up(connection, now_ns);
		return;
	} else {
		count(exchange->counters, COUNTER_CM_RETRIES);
		send_again(connection);
	}
	wait_for_answer(connection, now_ns);
}

bool exchange_expire(struct exchange *exchange, uint64_t now_ns)
{
	struct timer *timer = timers_pop(&exchange->timers, now_ns);
	struct cm_connection *connection;

	if (!timer)
		return false;
	connection = container_of(timer, struct cm_connection, timer);
	if (connection->state == CONNECTION_TIME_WAIT)
		leave_time_wait(connection);
	else
		retry(connection, now_ns);
	return true;
}
