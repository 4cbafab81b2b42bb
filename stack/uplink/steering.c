/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/steering.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/engine/engine.h"
#include "stack/host/directory.h"
#include "stack/host/records.h"
#include "stack/net/netdev.h"
#include "stack/uplink/uplink.h"

/* Well within the shortest run of retries. In a crowd, a busy socket is tested less often too. */
#define TEST_BUSY_NS (20 * MILLISECOND)
#define TEST_IDLE_NS (100 * MILLISECOND)
#define TEST_PER_SOCKET_NS MILLISECOND
#define BUSY_FOR_NS (2 * SECOND)
/* The first place never moves, and is tested only in case a dying process left an old program. */
#define TEST_FIRST_NS (2 * SECOND)
#define ANSWER_NS (2 * MILLISECOND)
#define ANSWER_MAX_NS (64 * MILLISECOND)
#define FRUITLESS_MAX 6
/* Sockets that are bound and not yet published have places too, so a search widens. */
#define SEARCH_PLACES_MIN 8
#define SEARCH_PLACES_MAX 2048
#define SEARCH_WAIT_NS (300 * MILLISECOND)
#define SEARCH_NAP_US 200

/*
 * A socket has a record for each of its blocks, which is in `service`; block 0 asks for strays. Its
 * place is in `flags`, and `mask` has its interface over its home QPN.
 */
struct steered_socket {
	struct engine *engine;
	struct udp_receiver *receiver;
	uint32_t place;		    /* a guess, unless a probe has found it */
	const struct lease *leases; /* the newest that is published */
	bool in_doubt;
};

enum steering_phase {
	STEERING_AWAITS_TEST_TIME,
	STEERING_AWAITS_TEST_PROBES,
	STEERING_AWAITS_SEARCH_PROBES,
};

static void tend(struct task *task);
static void install_later(struct task *task);

static struct steered_socket sockets[LIMIT_ENGINES];
static unsigned int socket_count;
static unsigned int port_ifindex;
static _Atomic uint32_t owner; /* 0 until it has started */
static bool takes_strays;
static unsigned int group_size;
static atomic_uint listener_count;

static enum steering_phase phase;
static uint64_t answer_ns; /* for which the probes have been awaited */
static uint64_t used_ns;
static uint64_t tested_ns;
static unsigned int fruitless; /* searches in a row that changed nothing */
static struct task tending = {.run = tend};
static struct task installing = {.run = install_later};

static uint32_t key_of(enum record_kind kind)
{
	return record_key(ROCE_UDP_PORT, kind);
}

static void walk_sockets(struct walk *walk)
{
	walk_chain(walk, key_of(RECORD_SOCKET));
}

static bool next_living_socket(struct walk *walk)
{
	while (walk_next(walk, RECORD_SOCKET))
		if (owner_alive(walk->owner))
			return true;
	return false;
}

bool steering_has_sockets(unsigned int ifindex)
{
	struct walk walk;

	for (walk_sockets(&walk); next_living_socket(&walk);)
		if (!ifindex || walk.record.mask >> 32 == ifindex)
			return true;
	return false;
}

static uint32_t owner_of_route(uint32_t block, bool living)
{
	struct walk walk;

	for (walk_sockets(&walk); walk_next(&walk, RECORD_SOCKET);)
		if (walk.record.service == block && (!living || owner_alive(walk.owner)))
			return walk.owner;
	return 0;
}

bool steering_has_socket_for(uint32_t qpn)
{
	return owner_of_route(qpn_block(qpn), false);
}

uint32_t steering_stray_taker(void)
{
	return owner_of_route(0, true);
}

static void add_listener(struct udp_steering *table, const struct walk *walk)
{
	for (unsigned int i = 0; i < table->route_count; i++) {
		if (table->routes[i].block != owner_block(walk->owner))
			continue;
		table->listeners[table->listener_count++] = (struct udp_listener){
			.service = walk->record.service,
			.mask = walk->record.mask,
			.address = (uint32_t)be64toh(walk->record.address.global.interface_id),
			.place = table->routes[i].place};
		return;
	}
}

static void read_table(struct udp_steering *table)
{
	struct walk walk;

	memset(table, 0, sizeof(*table));
	for (walk_sockets(&walk); table->route_count < UDP_ROUTES_MAX && next_living_socket(&walk);)
		table->routes[table->route_count++] =
			(struct udp_route){(uint32_t)walk.record.service, walk.record.flags};
	walk_chain(&walk, key_of(RECORD_LISTENER));
	while (table->listener_count < UDP_LISTENERS_MAX && walk_next(&walk, RECORD_LISTENER))
		add_listener(table, &walk);
}

/* Another process may have written a newer program just before ours, so the table is read again. */
static int install(void)
{
	struct udp_steering *tables = malloc(2 * sizeof(*tables));
	int error = tables ? 0 : -ENOMEM;

	if (tables)
		read_table(&tables[1]);
	for (int tries = 0; !error && tries < FRUITLESS_MAX; tries++) {
		tables[0] = tables[1];
		group_size = tables->route_count;
		error = udp_steer(sockets->receiver, tables);
		read_table(&tables[1]);
		if (!memcmp(&tables[0], &tables[1], sizeof(*tables)))
			break;
	}
	free(tables);
	return error;
}

static void install_later(struct task *task UNUSED)
{
	install();
}

/* The new record comes first, so that a reader finds one or the other. */
static void publish_route(uint32_t block, const struct steered_socket *socket)
{
	struct record record = {.kind = RECORD_SOCKET,
				.service = block,
				.mask = (uint64_t)port_ifindex << 32 |
					engine_home_qpn(socket->engine),
				.flags = socket->place};
	int slot = record_add(key_of(RECORD_SOCKET), &record, owner, false);
	struct walk walk;

	for (walk_sockets(&walk); walk_next(&walk, RECORD_SOCKET);)
		if (walk.owner == owner && walk.record.service == block &&
		    walk.record.mask == record.mask && (int)walk.slot != slot)
			record_remove(walk.slot);
}

/* An engine only ever adds a lease, at the head. */
static const struct lease *leases_of(struct engine *engine)
{
	const struct lease *first;

	engine_lock(engine);
	first = engine->host.leases.first;
	engine_unlock(engine);
	return first;
}

static void publish(struct steered_socket *socket)
{
	socket->leases = leases_of(socket->engine);
	for (const struct lease *lease = socket->leases; lease; lease = lease->next)
		publish_route(lease->block, socket);
	if (takes_strays)
		publish_route(0, socket);
}

static void publish_all(void)
{
	for (unsigned int i = 0; i < socket_count; i++)
		publish(&sockets[i]);
	install();
}

void steering_take_strays(void)
{
	if (!owner || takes_strays)
		return;
	takes_strays = true;
	publish_all();
}

static bool is_located(const struct steered_socket *socket)
{
	return udp_found_place(socket->receiver) != UDP_NO_PLACE;
}

/* A frame that comes meanwhile stays in the link for the engine, and ends the search. */
static int search_at_start(struct steered_socket *socket)
{
	struct link_rx *link = udp_receiver_link(socket->receiver);
	uint64_t deadline_ns = clock_now_ns() + SEARCH_WAIT_NS;
	uint32_t places = socket->place + 1;
	struct frame frame;

	for (int error = 0; !error && clock_now_ns() < deadline_ns; usleep(SEARCH_NAP_US)) {
		if (places <= SEARCH_PLACES_MAX)
			error = udp_seek_place(socket->receiver, places);
		if (error)
			return error;
		places = MIN(MAX(4 * places, SEARCH_PLACES_MIN), SEARCH_PLACES_MAX + 1);
		while (udp_has_unread(socket->receiver) && clock_now_ns() < deadline_ns)
			if (link->ops->receive(link, &frame, 1))
				return 0;
		if (is_located(socket))
			return 0;
	}
	return -ETIMEDOUT;
}

/* With loopback down there are no probes, and a wrong guess costs only a detour. */
int steering_locate(const struct engines *engines, unsigned int ifindex,
		    struct udp_receiver *const *receivers)
{
	struct netdev loopback;
	int error = 0;

	port_ifindex = ifindex;
	socket_count = engines->count;
	for (unsigned int i = 0; i < socket_count; i++)
		sockets[i] = (struct steered_socket){.engine = engines->each[i],
						     .receiver = receivers[i]};
	install();
	netdev_get(&loopback, NULL, LOOPBACK_IFINDEX);
	for (unsigned int i = 0; i < socket_count; i++) {
		sockets[i].place = group_size + i;
		if (loopback.enabled && !error)
			error = search_at_start(&sockets[i]);
		if (is_located(&sockets[i]))
			sockets[i].place = udp_found_place(receivers[i]);
	}
	return error == -EPERM || (error == -ETIMEDOUT && !group_size) ? error : 0;
}

void steering_start(bool with_strays)
{
	takes_strays = with_strays;
	owner = owner_enrol(engine_home_qpn(sockets->engine));
	if (!owner)
		return;
	publish_all();
	phase = STEERING_AWAITS_TEST_TIME;
	reactor_schedule(&tending, clock_now_ns() + (is_located(sockets) ? TEST_BUSY_NS : 0));
}

static uint64_t rest_ns(uint64_t now_ns)
{
	uint64_t busy_ns = MAX(TEST_BUSY_NS, group_size * TEST_PER_SOCKET_NS);
	bool can_move = socket_count > 1 || sockets->place;

	return (can_move && now_ns < used_ns + BUSY_FOR_NS ? MIN(busy_ns, TEST_IDLE_NS)
							   : TEST_IDLE_NS)
	       << fruitless;
}

/* Returns whether any probes are on their way. */
static bool begin_test(uint64_t now_ns)
{
	bool all = now_ns >= tested_ns + TEST_FIRST_NS;
	bool sent = false;

	tested_ns = all ? now_ns : tested_ns;
	for (struct steered_socket *socket = sockets; socket < sockets + socket_count; socket++) {
		if (udp_was_used(socket->receiver))
			used_ns = now_ns;
		if (socket->leases != leases_of(socket->engine)) {
			publish(socket);
			install();
		}
		socket->in_doubt =
			(all || socket->place) &&
			!udp_test_steering(socket->receiver, engine_home_qpn(socket->engine));
		sent |= socket->in_doubt;
	}
	return sent;
}

/* A place only ever falls. Returns as above. */
static bool begin_search(void)
{
	bool sent = false;

	for (struct steered_socket *socket = sockets; socket < sockets + socket_count; socket++) {
		socket->in_doubt &= !udp_steering_passed(socket->receiver);
		if (socket->in_doubt)
			udp_seek_place(socket->receiver, is_located(socket)
								 ? socket->place
								 : (group_size + SEARCH_PLACES_MIN)
									   << MIN(fruitless, 2));
		sent |= socket->in_doubt;
	}
	if (!sent)
		fruitless = 0;
	return sent;
}

/* If no socket has moved, the program was wrong, or the probes were lost. */
static void end_search(void)
{
	fruitless = MIN(fruitless + 1, FRUITLESS_MAX);
	for (struct steered_socket *socket = sockets; socket < sockets + socket_count; socket++) {
		if (!is_located(socket) || udp_found_place(socket->receiver) == socket->place)
			continue;
		socket->place = udp_found_place(socket->receiver);
		publish(socket);
		count_shared(COUNTER_UDP_MOVES, 1);
		fruitless = 0;
	}
	install();
}

static bool probes_may_lie_unread(void)
{
	for (struct steered_socket *socket = sockets; socket < sockets + socket_count; socket++) {
		bool has_answer = phase == STEERING_AWAITS_TEST_PROBES
					  ? udp_steering_passed(socket->receiver)
					  : udp_found_place(socket->receiver) < socket->place;

		if (socket->in_doubt && !has_answer && udp_has_unread(socket->receiver))
			return true;
	}
	return false;
}

static void tend(struct task *task)
{
	uint64_t now_ns = clock_now_ns();

	if (phase != STEERING_AWAITS_TEST_TIME && answer_ns < ANSWER_MAX_NS &&
	    probes_may_lie_unread()) {
		reactor_schedule(task, now_ns + answer_ns);
		answer_ns *= 2;
		return;
	}
	if (phase == STEERING_AWAITS_TEST_TIME && begin_test(now_ns)) {
		phase = STEERING_AWAITS_TEST_PROBES;
	} else if (phase == STEERING_AWAITS_TEST_PROBES && begin_search()) {
		phase = STEERING_AWAITS_SEARCH_PROBES;
	} else {
		if (phase == STEERING_AWAITS_SEARCH_PROBES)
			end_search();
		phase = STEERING_AWAITS_TEST_TIME;
	}
	answer_ns = ANSWER_NS;
	reactor_schedule(
		task, now_ns + (phase == STEERING_AWAITS_TEST_TIME ? rest_ns(now_ns) : answer_ns));
}

uint32_t uplink_attract(uint64_t service, uint64_t mask, const union ibv_gid *address)
{
	struct record record = {
		.kind = RECORD_LISTENER, .service = service, .mask = mask, .address = *address};
	int slot = owner && listener_count < UDP_LISTENERS_MAX
			   ? record_add(key_of(RECORD_LISTENER), &record, owner, false)
			   : -1;

	if (slot < 0)
		return 0;
	listener_count++;
	reactor_schedule(&installing, 0);
	return slot + 1;
}

void uplink_stop_attracting(uint32_t ticket)
{
	if (!ticket)
		return;
	record_remove(ticket - 1);
	listener_count--;
	reactor_schedule(&installing, 0);
}

static void in_child(void)
{
	owner = listener_count = fruitless = 0;
	takes_strays = false;
}

CONSTRUCTOR(RANK_UPLINK) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
