/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/abi/sockets/bridge.h"
#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/connect.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/sockets/listening.h"
#include "stack/abi/sockets/loan.h"
#include "stack/abi/sockets/options.h"
#include "stack/base/next.h"
#include "stack/base/settings.h"

/*
 * Marks the kernel's socket behind a stream, so that a later program can tell what it was left
 * with. F_SETSIG does nothing without O_ASYNC, and stays with the socket across exec.
 */
#define STREAM_MARK 61

atomic_int sockets_highest = -1;
_Atomic uint8_t sockets_kinds[SOCKETS_MAX];
struct list all_files = LIST_INITIALIZER(all_files);

static struct {
	struct file *file;
	int next; /* descriptor of the same file */
} table[SOCKETS_MAX];

struct file *file_at(int fd)
{
	return sockets_kind(fd) != FILE_NONE ? table[fd].file : NULL;
}

int file_next_descriptor(int fd)
{
	return table[fd].next;
}

static void attach(struct file *file, int fd)
{
	file_detach(fd);
	table[fd].file = file;
	table[fd].next = file->fd;
	file->fd = fd;
	file->references++;
	store_relaxed(&sockets_kinds[fd], (uint8_t)file->kind);
	if (fd > load_relaxed(&sockets_highest))
		store_relaxed(&sockets_highest, fd);
}

void file_open(struct file *file, enum file_kind kind, int fd)
{
	static unsigned int serial;

	file->kind = kind;
	file->fd = -1;
	file->bit = UINT64_C(1) << serial++ % 64;
	list_init(&file->items);
	list_append(&all_files, &file->node);
	attach(file, fd);
}

static void free_socket(struct socket *socket)
{
	if (socket->connection)
		connection_release(socket->connection, socket->abort_on_close);
	listening_stop(socket);
	bridge_disown(socket);
	loan_return(socket);
	options_free(socket);
	free(socket);
}

void file_release(struct file *file)
{
	if (--file->references)
		return;
	list_remove(&file->node);
	if (file->kind == FILE_EPOLL)
		poller_free(file);
	else
		free_socket(socket_of(file));
}

void file_detach(int fd)
{
	struct file *file = file_at(fd);
	int *link;

	if (!file)
		return;
	for (link = &file->fd; *link != fd;)
		link = &table[*link].next;
	*link = table[fd].next;
	store_relaxed(&sockets_kinds[fd], FILE_NONE);
	if (file->fd < 0)
		items_drop(file);
	if (file->fd < 0 && file->kind == FILE_LISTENER)
		listening_closed(socket_of(file));
	file_release(file);
}

void files_recount(void)
{
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);

		file->references = 1;
		for (int fd = file->fd; fd >= 0; fd = table[fd].next)
			file->references++;
		file_release(file);
	}
}

void socket_tell(struct socket *socket, unsigned int events)
{
	call_wake(socket->file.bit);
	if (!list_empty(&socket->file.items))
		items_tell(socket, events);
}

static void on_change(struct owner *owner, unsigned int events)
{
	struct socket *socket = container_of(owner, struct socket, owner);

	if (socket->listening)
		listening_changed(socket);
	else if (unlikely(socket->connection->state == CONNECTION_FAILED) &&
		 connect_fall_back(socket))
		return;
	socket_tell(socket, events);
}

struct socket *socket_open(int fd, int family, bool nonblocking)
{
	struct socket *socket = calloc(1, sizeof(*socket));

	if (!socket)
		return NULL;
	socket->owner.changed = on_change;
	socket->family = family;
	socket->nonblocking = nonblocking;
	file_open(&socket->file, FILE_FRESH, fd);
	return socket;
}

void socket_become(struct socket *socket, enum file_kind kind)
{
	struct file *file = &socket->file;

	if (kind == FILE_STREAM || (file->kind == FILE_STREAM && kind <= FILE_FRESH))
		NEXT(fcntl)(file->fd, F_SETSIG, kind == FILE_STREAM ? STREAM_MARK : 0);
	file->kind = kind;
	items_follow(socket);
	call_wake(file->bit);
	file->references++;
	while (kind == FILE_NONE && file->fd >= 0)
		file_detach(file->fd);
	for (int fd = file->fd; fd >= 0; fd = table[fd].next)
		store_relaxed(&sockets_kinds[fd], (uint8_t)kind);
	file_release(file);
}

void socket_attach(struct socket *socket, struct connection *connection)
{
	socket->connection = connection;
	socket->local = connection->local;
	socket->remote = connection->remote;
	connection->owner = &socket->owner;
	options_apply(socket);
	socket_become(socket, FILE_STREAM);
}

unsigned int socket_events(struct socket *socket)
{
	if (socket->connection)
		return connection_events(socket->connection);
	return socket->listening ? listening_events(socket) : 0;
}

int sockets_add_socket(int fd, int family, bool nonblocking)
{
	int error = settings_get() ? 0 : settings_error();

	if (!error && fd < SOCKETS_MAX && !sockets_memory_is_borrowed() && call_begin()) {
		error = socket_open(fd, family, nonblocking) ? 0 : -ENOMEM;
		call_end();
	}
	if (error)
		NEXT(close)(fd);
	return error ? error : fd;
}

void sockets_copied(int from, int to)
{
	struct file *file;

	if (!call_begin())
		return;
	file = file_at(from);
	if (file && to < SOCKETS_MAX)
		attach(file, to);
	else
		file_detach(to);
	call_end();
}

void sockets_forget(int fd)
{
	if (!call_begin())
		return;
	/* Whether a close is orderly depends on what has arrived by now. */
	if (sockets_kind(fd) == FILE_STREAM)
		call_progress();
	file_detach(fd);
	call_end();
}

void sockets_set_flags(int fd, int flags)
{
	struct socket *socket = call_begin_on_socket(fd);

	if (socket) {
		socket->nonblocking = flags & O_NONBLOCK;
		call_end();
	}
	/* Only the kernel sends SIGIO. */
	if (flags & O_ASYNC)
		sockets_hand_to_kernel(fd);
}

void sockets_explain_failure(int fd)
{
	int error = errno;

	if (sockets_kind(fd) == FILE_NONE && sockets_enabled() &&
	    NEXT(fcntl)(fd, F_GETSIG) == STREAM_MARK) {
		NEXT(fcntl)(fd, F_SETSIG, 0);
		log_error("descriptor %d was an SDP stream, which does not survive exec: fork and "
			  "pass it as descriptor 0, 1 or 2, or leave its port out of --sdp-ports",
			  fd);
	}
	errno = error;
}
