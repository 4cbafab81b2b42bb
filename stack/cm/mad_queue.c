/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/cm/mad_queue.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "stack/adapter/adapter.h"
#include "stack/base/allocation.h"
#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/reactor.h"
#include "stack/cm/connection.h"
#include "stack/cm/ip_header.h"
#include "stack/host/directory.h"
#include "stack/host/services.h"
#include "stack/net/path.h"
#include "stack/net/port.h"
#include "stack/net/resolution.h"

#define NEXT_HOP_WAIT_NS (3 * SECOND)
#define FULL_LINK_WAIT_NS (200 * MILLISECOND)
#define RETRY_NS MILLISECOND
#define RETRIES_AT_ONCE 256
#define VLAN_PRIORITY_SHIFT 13
/* The flow label that gives a UDP source port back is the port's low bits. */
#define LABEL_IN_PORT 0x3fff

struct datagram {
	struct list node;
	struct resolution resolution;
	uint64_t give_up_ns;
	struct way way;
	uint8_t mad[MAD_LENGTH];
};

struct mad_queue {
	struct list datagrams;
	atomic_uint length;
};

static void retry_stalled(struct task *task);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mad_queue inbox = {.datagrams = LIST_INITIALIZER(inbox.datagrams)};
static struct mad_queue stalled = {.datagrams = LIST_INITIALIZER(stalled.datagrams)};
static atomic_uint resolving;
static struct task retry = {.run = retry_stalled};
static void (*on_arrival)(void);

int way_to_attributes(const struct way *way, struct ibv_ah_attr *attributes)
{
	int index = port_gid_index(&way->local);

	*attributes = (struct ibv_ah_attr){.grh = {.dgid = way->remote,
						   .flow_label = way->flow_label,
						   .sgid_index = (uint8_t)MAX(index, 0),
						   .hop_limit = way->hop_limit,
						   .traffic_class = way->traffic_class},
					   .sl = way->sl,
					   .is_global = 1,
					   .port_num = 1};
	return MIN(index, 0);
}

static struct datagram *datagram_create(const struct way *way, const uint8_t mad[MAD_LENGTH])
{
	struct datagram *datagram = round_malloc(sizeof(*datagram));

	if (datagram) {
		*datagram = (struct datagram){.way = *way};
		memcpy(datagram->mad, mad, MAD_LENGTH);
	}
	return datagram;
}

static void push(struct mad_queue *queue, struct datagram *datagram)
{
	pthread_mutex_lock(&lock);
	list_append(&queue->datagrams, &datagram->node);
	queue->length++;
	pthread_mutex_unlock(&lock);
}

static struct datagram *pop(struct mad_queue *queue)
{
	struct datagram *datagram = NULL;

	pthread_mutex_lock(&lock);
	if (queue->length) {
		datagram = container_of(queue->datagrams.next, struct datagram, node);
		list_remove(&datagram->node);
		queue->length--;
	}
	pthread_mutex_unlock(&lock);
	return datagram;
}

static int transmit(const struct way *way, const uint8_t mad[MAD_LENGTH], uint64_t *patience_ns)
{
	struct ibv_ah_attr attributes;
	struct path path;
	int error = way_to_attributes(way, &attributes);

	*patience_ns = NEXT_HOP_WAIT_NS;
	if (!error)
		error = path_open(&path, &attributes, 0, 0, 0);
	if (error)
		return error;
	*patience_ns = FULL_LINK_WAIT_NS;
	error = adapter_send_mad(&path, mad);
	path_close(&path);
	return error;
}

void mad_queue_send(const struct way *way, const uint8_t mad[MAD_LENGTH])
{
	uint64_t patience_ns;
	int error = transmit(way, mad, &patience_ns);
	struct datagram *datagram = error == -EAGAIN && stalled.length < MAD_UNSENT_MAX
					    ? datagram_create(way, mad)
					    : NULL;

	if (datagram) {
		datagram->give_up_ns = clock_now_ns() + patience_ns;
		push(&stalled, datagram);
		reactor_schedule(&retry, clock_now_ns() + RETRY_NS);
	} else if (error) {
		count_shared(COUNTER_CM_UNSENT, 1);
	}
}

/* Each is tried by itself, so one peer that is stopped holds up no other. */
static void retry_stalled(struct task *task)
{
	uint64_t now_ns = clock_now_ns();

	for (unsigned int left = MIN(stalled.length, RETRIES_AT_ONCE); left; left--) {
		struct datagram *datagram = pop(&stalled);
		uint64_t patience_ns;
		int error = transmit(&datagram->way, datagram->mad, &patience_ns);

		if (error == -EAGAIN && now_ns < datagram->give_up_ns) {
			push(&stalled, datagram);
			continue;
		}
		count_shared(COUNTER_CM_UNSENT, error != 0);
		free(datagram);
	}
	if (stalled.length)
		reactor_schedule(task, clock_now_ns() + RETRY_NS);
}

/* A request goes to its service's listener, and any other message to the block in its ID. */
static uint32_t steer(const uint8_t mad[MAD_LENGTH])
{
	struct cm_message message;
	struct ip_header addresses;
	uint32_t owner = 0;

	if (!message_parse(&message, mad))
		return 0;
	if (!message_is_request(&message))
		owner = owner_of_block(message.receiver_id >> CONNECTION_ID_BITS);
	else if (ip_header_read(&addresses, &message))
		owner = service_owner(message.service, &addresses.destination, message.sender_id);
	return owner_is_us(owner) ? GSI_FOR_US : owner_home_qpn(owner);
}

static void deliver(const uint8_t mad[MAD_LENGTH], const struct addressing *addressing)
{
	struct way way = {
		.local = addressing->destination,
		.remote = addressing->source,
		.flow_label = addressing->flow_label ?: addressing->udp_source_port & LABEL_IN_PORT,
		.traffic_class = addressing->traffic_class,
		.hop_limit = HOP_LIMIT_DEFAULT,
		.sl = addressing->tagged ? addressing->vlan_tag >> VLAN_PRIORITY_SHIFT : 0,
	};
	struct datagram *datagram =
		inbox.length < MAD_UNREAD_MAX ? datagram_create(&way, mad) : NULL;

	if (!datagram) {
		count_shared(COUNTER_CM_OVERFLOW, 1);
		return;
	}
	push(&inbox, datagram);
	on_arrival();
}

static void on_next_hop(struct resolution *resolution, int error)
{
	struct datagram *datagram = container_of(resolution, struct datagram, resolution);

	resolving--;
	if (error) {
		count_shared(COUNTER_CM_NO_WAY_BACK, 1);
		free(datagram);
		return;
	}
	push(&inbox, datagram);
	on_arrival();
}

/* Returns 0, -EINPROGRESS once the datagram waits for its next hop, or another -errno. */
static int find_way_back(struct datagram *datagram)
{
	int index = port_gid_index(&datagram->way.local);
	int error;

	if (index < 0)
		return index;
	datagram->resolution.done = on_next_hop;
	resolving++;
	error = resolution_start(&datagram->resolution, (unsigned int)index, &datagram->way.remote,
				 NEXT_HOP_WAIT_NS);
	if (error == -EINPROGRESS && resolving > MAD_RESOLVING_MAX &&
	    resolution_cancel(&datagram->resolution))
		error = -ENOBUFS;
	if (error != -EINPROGRESS)
		resolving--;
	return error;
}

enum delivery mad_queue_receive(struct cm_message *message, struct way *way)
{
	struct datagram *datagram = pop(&inbox);
	bool parsed;
	int error;

	if (!datagram)
		return MAD_EMPTY;
	parsed = message_parse(message, datagram->mad);
	error = parsed && message_is_request(message) ? find_way_back(datagram) : 0;
	if (error == -EINPROGRESS)
		return MAD_SET_ASIDE;
	*way = datagram->way;
	free(datagram);
	if (parsed && !error)
		return MAD_MESSAGE;
	count_shared(parsed ? COUNTER_CM_NO_WAY_BACK : COUNTER_CM_MALFORMED, 1);
	return MAD_SET_ASIDE;
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void discard(struct mad_queue *queue)
{
	list_for_each(node, &queue->datagrams)
		free(container_of(node, struct datagram, node));
	list_init(&queue->datagrams);
	queue->length = 0;
}

static void in_child(void)
{
	discard(&inbox);
	discard(&stalled);
	resolving = 0;
	pthread_mutex_unlock(&lock);
}

/* The lock is taken with an engine held, so it ranks below the engines. */
CONSTRUCTOR(RANK_HOST) static void follow_forks(void)
{
	FOLLOW_FORKS(before_fork, in_parent, in_child);
}

void mad_queue_start(void (*arrived)(void))
{
	static const struct gsi_handler handler = {steer, deliver};

	on_arrival = arrived;
	gsi_set_handler(&handler);
}
