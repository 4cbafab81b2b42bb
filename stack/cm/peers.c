/* SPDX-License-Identifier: BSD-3-Clause */
/* Ends the connections of a process on this host that was killed, as its kernel would. */
#include <stdlib.h>

#include "stack/base/reactor.h"
#include "stack/cm/id.h"
#include "stack/host/directory.h"
#include "stack/net/port.h"

/* The kernel tells nobody when it drops a dead process's lock, so we ask. */
#define CHECK_INTERVAL_NS (100 * MILLISECOND)

struct watched_process {
	uint32_t block;
	uint32_t owner;
	struct list ids;
	struct list node;
};

static void check_peers(struct task *task);

static struct list peers = LIST_INITIALIZER(peers);
static struct task checking = {.run = check_peers};

static struct watched_process *peer_at(struct list *node)
{
	return container_of(node, struct watched_process, node);
}

static struct watched_process *peer_of_block(uint32_t block)
{
	list_for_each(node, &peers)
		if (peer_at(node)->block == block)
			return peer_at(node);
	return NULL;
}

static void drop(struct watched_process *peer)
{
	list_for_each(node, &peer->ids) {
		list_remove(node);
		connection_lose_peer(container_of(node, struct cm_id, peer_node)->connection,
				     clock_now_ns());
	}
	list_remove(&peer->node);
	free(peer);
}

/* What it sent before it exited is read first: it has one more interval to arrive. */
static void check_peers(struct task *task)
{
	manager_lock();
	list_for_each(node, &peers) {
		struct watched_process *peer = peer_at(node);

		if (list_empty(&peer->ids) || !peer->owner)
			drop(peer);
		else if (!owner_alive(peer->owner))
			peer->owner = 0;
	}
	if (!list_empty(&peers))
		reactor_schedule(task, clock_now_ns() + CHECK_INTERVAL_NS);
	manager_leave(0);
}

void peer_watch(struct cm_id *id)
{
	uint32_t block = id->connection->peer_id.number >> CONNECTION_ID_BITS;
	struct watched_process *peer;

	if (!port_owns(&id->way.remote) || owner_is_us(owner_of_block(block)))
		return;
	peer = peer_of_block(block);
	if (!peer) {
		peer = malloc(sizeof(*peer));
		if (!peer)
			return;
		*peer = (struct watched_process){.block = block, .owner = owner_of_block(block)};
		list_init(&peer->ids);
		list_append(&peers, &peer->node);
		reactor_schedule(&checking, clock_now_ns() + CHECK_INTERVAL_NS);
	}
	list_append(&peer->ids, &id->peer_node);
}

void peer_heard(const struct way *way, uint32_t sender_id)
{
	uint32_t block = sender_id >> CONNECTION_ID_BITS;
	struct watched_process *peer = port_owns(&way->remote) ? peer_of_block(block) : NULL;

	if (peer && peer->owner != owner_of_block(block) && owner_of_block(block))
		drop(peer);
}

void peers_forget(void)
{
	list_for_each(node, &peers)
		free(peer_at(node));
	list_init(&peers);
}
