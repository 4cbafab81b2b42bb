/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/bridge.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/edge.h"
#include "stack/abi/sockets/loan.h"
#include "stack/abi/sockets/options.h"
#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/ipc/socket.h"

/* One direction's bytes between turns at the lock. */
#define TURN (1U << 20)
/* After memory ran out: no event would bring the bytes that wait back to mind. */
#define RETRY_NS (10 * MILLISECOND)

struct bridge {
	struct connection *connection;
	struct owner owner;
	struct edge edge; /* our end */
	/* The program's, held while the socket is: a call in progress may still use the connection.
	 */
	int end;
	bool shared;	/* another process may have the program's end */
	bool finishing; /* the process exits, and nobody else can write */
	bool hung_up;
	bool abort;
	bool sent_all;
	bool received_all;
	struct list node;
};

struct relay {
	struct mover mover;
	struct bridge *bridge;
};

static void relay_all(struct task *task);

static struct list bridges = LIST_INITIALIZER(bridges);
static struct task retry = {.run = relay_all};

static ssize_t from_program(struct mover *mover, void *bytes, size_t length)
{
	struct bridge *bridge = container_of(mover, struct relay, mover)->bridge;
	ssize_t got = NEXT(recv)(bridge->edge.fd, bytes, length, MSG_DONTWAIT);

	if (got > 0)
		return got;
	if (got < 0 && errno == EAGAIN && !bridge->finishing)
		return -EAGAIN;
	/* This is how a Unix socket tells of a close with bytes unread. */
	bridge->abort |= got < 0 && errno == ECONNRESET;
	return 0;
}

static ssize_t to_program(struct mover *mover, void *bytes, size_t length)
{
	struct bridge *bridge = container_of(mover, struct relay, mover)->bridge;
	ssize_t sent = NEXT(send)(bridge->edge.fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);

	return sent < 0 ? -errno : sent;
}

static void relay_outward(struct bridge *bridge)
{
	ssize_t result;

	do {
		struct relay relay = {{.move = from_program, .left = TURN}, bridge};

		result = connection_write(bridge->connection, &relay.mover);
	} while (result > 0);
	if (result == -ENOMEM)
		reactor_schedule(&retry, clock_now_ns() + RETRY_NS);
	if (result == -EAGAIN || result == -ENOMEM)
		return;
	bridge->sent_all = true;
	if (result)
		NEXT(shutdown)(bridge->edge.fd, SHUT_RD);
	else if (!bridge->abort)
		connection_shutdown(bridge->connection, SHUT_WR);
}

static void relay_inward(struct bridge *bridge)
{
	ssize_t result;

	connection_refuse_advert(bridge->connection);
	do {
		struct relay relay = {{.move = to_program, .left = TURN}, bridge};

		result = connection_read(bridge->connection, &relay.mover, false);
	} while (result > 0);
	if (result != -EAGAIN) {
		bridge->received_all = true;
		NEXT(shutdown)(bridge->edge.fd, SHUT_WR);
	}
}

static void close_bridge(struct bridge *bridge)
{
	connection_release(bridge->connection, bridge->abort);
	edge_close(&bridge->edge);
	list_remove(&bridge->node);
	free(bridge);
}

static void relay(struct bridge *bridge)
{
	if (!bridge->received_all)
		relay_inward(bridge);
	if (!bridge->sent_all)
		relay_outward(bridge);
	if (bridge->sent_all && bridge->hung_up && bridge->end < 0)
		close_bridge(bridge);
}

static void relay_all(struct task *task UNUSED)
{
	hub_lock();
	list_for_each(node, &bridges)
		relay(container_of(node, struct bridge, node));
	hub_unlock();
}

static void on_stream(struct owner *owner, unsigned int events UNUSED)
{
	relay(container_of(owner, struct bridge, owner));
}

static void on_program(struct edge *edge, uint32_t events)
{
	struct bridge *bridge = container_of(edge, struct bridge, edge);

	if (events & EPOLLHUP)
		bridge->hung_up = true;
	relay(bridge);
}

static int create(struct connection *connection, struct bridge **created)
{
	struct bridge *bridge = malloc(sizeof(*bridge));
	int ends[2];
	int error;

	if (!bridge || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
		error = bridge ? -errno : -ENOMEM;
		free(bridge);
		return error;
	}
	*bridge = (struct bridge){
		.connection = connection,
		.owner.changed = on_stream,
		.edge = {descriptor_keep(ends[0]), on_program},
		.end = descriptor_keep(ends[1]),
	};
	error = bridge->end < 0 ? bridge->end : edge_watch(&bridge->edge, EPOLLIN | EPOLLOUT);
	if (error) {
		descriptor_close(bridge->edge.fd);
		descriptor_close(bridge->end);
		free(bridge);
		return error;
	}
	count_shared(COUNTER_SDP_RELAYED, 1);
	connection->owner = &bridge->owner;
	connection->low_water = 1;
	list_append(&bridges, &bridge->node);
	*created = bridge;
	return 0;
}

static void let_go_of_end(struct bridge *bridge)
{
	descriptor_close(bridge->end);
	bridge->end = -1;
	relay(bridge);
}

void bridge_take_over(struct socket *socket, int end)
{
	if (socket->file.fd >= 0) {
		NEXT(fcntl)(end, F_SETOWN, NEXT(fcntl)(socket->file.fd, F_GETOWN));
		NEXT(fcntl)(end, F_SETFL, NEXT(fcntl)(socket->file.fd, F_GETFL));
		options_carry_over(socket, end);
	}
	for (int fd = socket->file.fd; fd >= 0; fd = file_next_descriptor(fd))
		NEXT(dup3)(end, fd, NEXT(fcntl)(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
	socket_become(socket, FILE_BRIDGED);
}

int bridge_open(struct socket *socket)
{
	int error = create(socket->connection, &socket->bridge);

	if (error)
		return error;
	socket->connection = NULL;
	socket->connect_unreported = false;
	bridge_take_over(socket, socket->bridge->end);
	relay(socket->bridge);
	return 0;
}

int bridge_share(struct socket *socket)
{
	socket->bridge->shared = true;
	return socket->bridge->end;
}

void bridge_send(struct connection *connection, int channel, const void *message, size_t length)
{
	struct bridge *bridge = NULL;

	create(connection, &bridge);
	if (!bridge) {
		connection_release(connection, true);
		return;
	}
	bridge->shared = true;
	bridge->abort = host_send(channel, message, length, bridge->end) < 0;
	let_go_of_end(bridge);
}

void bridge_disown(struct socket *socket)
{
	if (!socket->bridge)
		return;
	socket->bridge->abort |= socket->abort_on_close;
	let_go_of_end(socket->bridge);
	socket->bridge = NULL;
}

void bridges_finish(void)
{
	list_for_each(node, &bridges) {
		struct bridge *bridge = container_of(node, struct bridge, node);

		bridge->finishing = !bridge->shared;
		relay(bridge);
	}
}

bool bridges_remain(void)
{
	list_for_each(node, &bridges) {
		const struct bridge *bridge = container_of(node, struct bridge, node);

		if (!bridge->sent_all || (bridge->shared && !bridge->hung_up))
			return true;
	}
	return false;
}

void bridges_after_fork(bool in_child)
{
	list_for_each(node, &bridges) {
		struct bridge *bridge = container_of(node, struct bridge, node);

		bridge->shared = true;
		if (in_child) {
			list_remove(node);
			free(bridge);
		}
	}
}

int sockets_hand_to_kernel(int fd)
{
	struct socket *socket = sockets_memory_is_borrowed() ? NULL : call_begin_on_socket(fd);
	int error = 0;

	if (!socket)
		return 0;
	loan_claim(socket);
	socket->for_kernel = true;
	if (socket->connection)
		error = bridge_open(socket);
	call_end();
	return error;
}

int sockets_hand_to_process(int fd)
{
	int error = sockets_hand_to_kernel(fd);
	struct socket *socket = error ? NULL : call_begin_on_socket(fd);

	if (socket) {
		if (socket->bridge)
			bridge_share(socket);
		call_end();
	}
	return error;
}
