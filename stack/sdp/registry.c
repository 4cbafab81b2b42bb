/* SPDX-License-Identifier: BSD-3-Clause */
/* All of a process's connections: watching the idle, freeing the dead, and finishing at exit. */
#include <stdlib.h>

#include "stack/base/clock.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/sdp/registry.h"

#define SWEEP_PERIOD (2 * SECOND)
/* A closed stream waits this long for its peer to close too, as in TCP's FIN-WAIT-2. */
#define ORPHAN_SWEEPS (60 * SECOND / SWEEP_PERIOD)

static void sweep(struct task *task);
static void free_retired(struct task *task);

static struct list living = LIST_INITIALIZER(living);
static struct list retired = LIST_INITIALIZER(retired);
static struct task sweeper = {.run = sweep};
static struct task reaper = {.run = free_retired};
static bool finishing;

static struct connection *connection_at(struct list *node)
{
	return container_of(node, struct connection, node);
}

/* An empty WRITE takes no credit, and fails if the peer's host or process is gone. */
static void probe(struct connection *connection)
{
	if (connection->probing || gid_is_loopback(&connection->remote.address) ||
	    port_owns(&connection->remote.address))
		return;
	connection->probing = true;
	connection_post(connection,
			&(struct ibv_send_wr){.wr_id = SEND_ID_PROBE, .opcode = IBV_WR_RDMA_WRITE});
}

static void sweep(struct task *task)
{
	hub_lock();
	list_for_each(node, &living) {
		struct connection *connection = connection_at(node);

		if (connection->state != CONNECTION_OPEN)
			continue;
		/* A control message may have found no memory, and nothing else would send it. */
		connection_transmit(connection);
		if (connection->received_at_sweep != connection->stream.received)
			connection->received_at_sweep = connection->stream.received;
		else if (++connection->idle_sweeps > ORPHAN_SWEEPS && connection->released &&
			 stream_settled(&connection->stream))
			connection_end(connection, ETIMEDOUT);
		else
			probe(connection);
	}
	chunks_trim();
	if (!list_empty(&living))
		reactor_schedule(task, clock_now_ns() + SWEEP_PERIOD);
	hub_unlock();
}

void registry_add(struct connection *connection)
{
	if (list_empty(&living))
		reactor_schedule(&sweeper, clock_now_ns() + SWEEP_PERIOD);
	list_append(&living, &connection->node);
}

/* cm_destroy() waits for a handler, which may be waiting for the lock. */
static void free_retired(struct task *task UNUSED)
{
	hub_lock();
	while (!list_empty(&retired)) {
		struct connection *connection = connection_at(retired.next);

		list_remove(&connection->node);
		hub_unlock();
		if (connection->id)
			cm_destroy(connection->id);
		reactor_cancel(&connection->redial);
		free(connection);
		hub_lock();
	}
	hub_unlock();
}

void registry_retire(struct connection *connection)
{
	list_remove(&connection->member.touched);
	list_remove(&connection->node);
	stream_free(&connection->stream);
	if (list_empty(&retired))
		reactor_schedule(&reaper, clock_now_ns() + MILLISECOND);
	list_append(&retired, &connection->node);
}

bool registry_is_finishing(void)
{
	return finishing;
}

bool connections_settled(void)
{
	list_for_each(node, &living) {
		const struct connection *connection = connection_at(node);

		if (connection->member.qp && connection->state != CONNECTION_DIALING &&
		    !stream_settled(&connection->stream))
			return false;
	}
	return true;
}

void connections_finish(void)
{
	finishing = true;
	list_for_each(node, &living) {
		struct connection *connection = connection_at(node);

		if (!connection->released)
			connection_shutdown(connection, SHUT_WR);
		hub_touch(&connection->member);
	}
}

bool connections_finished(void)
{
	list_for_each(node, &living)
		if (connection_at(node)->member.qp)
			return false;
	return true;
}

void connections_forget(void)
{
	list_init(&living);
	list_init(&retired);
}
