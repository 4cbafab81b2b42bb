/* SPDX-License-Identifier: BSD-3-Clause */
/* A process of the soak. It listens, and keeps making, using and ending connections. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "stack/base/random.h"
#include "test/endurance/soak.h"

#define FIRST_PORT 7000
#define LINKS_MAX MAX(256, 8 * CALLS)
#define PAUSE_US 1000
#define ACK_TIMEOUT 14
#define RNR_TIMER 16 /* 2.56 ms, where rdma_cm leaves 655 */
/* Enough for dozens of losses: the first makes the store for selective repeat, which then stays. */
#define WARM_UP_BATCHES 500
/*
 * The heap may grow by tables that are sized for the most connections at once, and by a route for
 * each process that was ever a peer, of which a host has at most 4096.
 */
#define HEAP_SLACK (256L * LINKS_MAX)
#define HEAP_PER_PEER 1024
#define PORT_DESCRIPTORS 3
#define REORDER_POOL_BYTES (17L << 19)

struct link {
	struct rdma_cm_id *id; /* NULL for a free place */
	struct traffic *traffic;
	struct introduction peer;
	bool established;
	bool ending;
	unsigned int batches_left;
	double progressed;
};

/* The first CALLS are the active ends. */
static struct link links[LINKS_MAX];
static struct rdma_event_channel *channel;
static struct introduction self;
static uint64_t dice;

static struct sockaddr_in address_of(unsigned int worker)
{
	return (struct sockaddr_in){.sin_family = AF_INET,
				    .sin_port = htons(FIRST_PORT + worker),
				    .sin_addr = {host_addresses[worker % host_count]}};
}

static bool is_active(const struct link *link)
{
	return link < links + CALLS;
}

static bool peer_was_killed(const struct link *link)
{
	return board->lives[link->peer.worker] != link->peer.life;
}

static void begin(struct link *link, struct rdma_cm_id *id)
{
	uint8_t timeout = ACK_TIMEOUT;

	*link = (struct link){.id = id, .progressed = seconds_now()};
	id->context = link;
	insist(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
}

static void drop(struct link *link)
{
	if (link->traffic)
		traffic_close(link->traffic);
	insist(!rdma_destroy_id(link->id));
	link->id = NULL;
}

static void call(struct link *link, unsigned int worker)
{
	struct sockaddr_in address = address_of(worker);
	struct rdma_cm_id *id;

	insist(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	begin(link, id);
	link->batches_left = 1 + random_below(&dice, 1U << random_below(&dice, 7));
	insist(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
}

static int introduce(struct link *link, int (*say)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	link->traffic = traffic_open(link->id, is_active(link), &self);
	return say(link->id, &(struct rdma_conn_param){.private_data = &self,
						       .private_data_len = sizeof(self),
						       .responder_resources = 4,
						       .initiator_depth = 4,
						       .retry_count = 7,
						       .rnr_retry_count = 7});
}

static void answer(struct rdma_cm_id *id, const struct introduction *caller)
{
	struct link *link = links + CALLS;

	while (link->id)
		insist(++link < links + LINKS_MAX);
	begin(link, id);
	link->peer = *caller;
	/* The caller may have gone already. */
	if (introduce(link, rdma_accept))
		drop(link);
	else
		insist(!ibv_modify_qp(id->qp, &(struct ibv_qp_attr){.min_rnr_timer = RNR_TIMER},
				      IBV_QP_MIN_RNR_TIMER));
}

static void hear(struct rdma_cm_id *id, enum rdma_cm_event_type type,
		 const struct introduction *peer)
{
	struct link *link = id->context;

	switch (type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		insist(!rdma_resolve_route(id, 1000));
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		insist(!introduce(link, rdma_connect));
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		answer(id, peer);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		link->established = true;
		link->peer = is_active(link) ? *peer : link->peer;
		board->connections += is_active(link);
		break;
	default:
		/* Only its caller ends a connection, unless a process dies. */
		if (is_active(link) && link->established && !link->ending) {
			insist(type == RDMA_CM_EVENT_DISCONNECTED && peer_was_killed(link));
			board->broken++;
		}
		drop(link);
	}
}

static void take_events(void)
{
	struct rdma_cm_event *event;

	while (!rdma_get_cm_event(channel, &event)) {
		struct rdma_cm_event copy = *event;
		struct introduction peer = {0};

		if (copy.param.conn.private_data_len >= sizeof(peer))
			memcpy(&peer, copy.param.conn.private_data, sizeof(peer));
		rdma_ack_cm_event(event);
		hear(copy.id, copy.event, &peer);
	}
	insist(errno == EAGAIN);
}

/* In order, or by walking away; and either with requests under way or not. */
static void hang_up(struct link *link)
{
	link->ending = true;
	if (random_below(&dice, 2))
		traffic_post_batch(link->traffic, &link->peer, &dice);
	if (random_below(&dice, 2))
		rdma_disconnect(link->id);
	else
		drop(link);
}

static void work(struct link *link)
{
	enum ibv_wc_status status = traffic_check(link->traffic);

	if (!is_active(link) || link->ending) {
		insist(!status || status == IBV_WC_WR_FLUSH_ERR || link->ending);
	} else if (status) {
		if (!peer_was_killed(link))
			fail("a request from worker %u to %u, which lives, ended with %s",
			     self.worker, link->peer.worker, ibv_wc_status_str(status));
		board->broken++;
		drop(link);
	} else if (link->established && traffic_is_idle(link->traffic)) {
		link->progressed = seconds_now();
		board->batches[self.worker]++;
		if (link->batches_left--)
			traffic_post_batch(link->traffic, &link->peer, &dice);
		else
			hang_up(link);
	}
}

/* Returns how many connections there are. */
static unsigned int turn(unsigned int callees)
{
	unsigned int count = 0;

	take_events();
	for (struct link *link = links; link < links + LINKS_MAX; link++) {
		if (!link->id && is_active(link) && callees)
			call(link, random_below(&dice, callees));
		if (link->id && link->traffic)
			work(link);
		if (!link->id)
			continue;
		count++;
		if (!is_active(link) && !peer_was_killed(link) && callees)
			link->progressed = seconds_now();
		if (seconds_now() > link->progressed + DEADLINE_SECONDS)
			fail("worker %u hangs on connection %td: established %d, ending %d",
			     self.worker, link - links, link->established, link->ending);
	}
	board->queue_pairs[self.worker] = count;
	usleep(PAUSE_US);
	return count;
}

static long heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return (long)(heap.uordblks + heap.hblkhd);
}

static void print_census(const char *when, struct census census)
{
	printf("%s: %ld descriptors, %ld shared mappings, %ld bytes of heap\n", when,
	       census.descriptors, census.shared_mappings, census.heap);
}

static void outlive_the_others(void)
{
	struct census limit;

	while (board->batches[0] < WARM_UP_BATCHES)
		turn(1);
	while (turn(0))
		;
	limit = census_take(heap_bytes);
	print_census("before", limit);
	board->phase = PHASE_CROWD;
	while (board->phase == PHASE_CROWD)
		turn(WORKERS);
	while (turn(0))
		;
	/* Alone it had no frame from the port, no remote peer to watch, and no loss to repair. */
	if (host_count > 1) {
		limit.descriptors += PORT_DESCRIPTORS;
		limit.shared_mappings++;
		limit.heap += REORDER_POOL_BYTES;
	}
	limit.heap += HEAP_SLACK + HEAP_PER_PEER * (long)board->kills;
	print_census("after", census_await(limit, heap_bytes));
}

void worker_run(unsigned int number, uint64_t seed)
{
	struct sockaddr_in address = address_of(number);
	struct rdma_cm_id *listener;

	self = (struct introduction){.worker = number, .life = board->lives[number]};
	dice = seed;
	channel = rdma_create_event_channel();
	insist(channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	insist(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	insist(!rdma_bind_addr(listener, (struct sockaddr *)&address));
	insist(!rdma_listen(listener, LINKS_MAX));
	if (!number)
		outlive_the_others();
	else
		for (;;)
			turn(WORKERS);
}
