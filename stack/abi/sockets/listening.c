/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/listening.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/abi/sockets/address.h"
#include "stack/abi/sockets/bridge.h"
#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/edge.h"
#include "stack/abi/sockets/loan.h"
#include "stack/abi/sockets/options.h"
#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/ipc/socket.h"
#include "stack/sdp/listener.h"
#include "stack/sdp/ports.h"

/* A backlog that has not moved for this long goes to the other processes. */
#define STALE (25 * MILLISECOND)
/* How long after a fork requests are put off, so that a child can come for them itself. */
#define HEAD_START (50 * MILLISECOND)

/*
 * Processes tell each other these by record locks on bytes of the shared queue, which end with
 * their holder. Each user has an adapter of their own, so a claim stands in only for that user's.
 */
enum lock_byte {
	BYTE_ACCEPTING,
	BYTE_ENGAGED,
	BYTE_CLAIMED_BY_USER,
};

/* A descriptor that is readable when a connection waits. */
struct source {
	struct edge edge;
	struct socket *socket;
	bool maybe_ready;
};

struct listening {
	struct listener *claim;
	uid_t claimant;
	unsigned int backlog;
	bool engaged;
	uint64_t forked_ns;   /* when this process first did, or 0 */
	bool moved;	      /* since the last look for stale backlogs */
	bool kernel_first;    /* TCP and SDP take turns */
	struct source kernel; /* a private copy of the socket, once engaged */
	struct source queue;  /* the shared one, once forked */
	int queue_input;
	int travelling[2]; /* copies of its ends, during a fork */
	struct list node;
};

/* What goes into the shared queue with a bridge's end. */
struct passed {
	struct endpoint local;
	struct endpoint remote;
};

static void pass_on_stale(struct task *task);

static struct list listenings = LIST_INITIALIZER(listenings);
static struct task stale_check = {.run = pass_on_stale};

static struct listening *listening_at(struct list *node)
{
	return container_of(node, struct listening, node);
}

static int lock_byte(const struct listening *listening, int command, short type, off_t byte)
{
	struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};

	if (listening->queue_input < 0 || NEXT(fcntl)(listening->queue_input, command, &lock))
		return F_UNLCK;
	return lock.l_type;
}

static bool another_holds(const struct socket *socket, off_t byte)
{
	return lock_byte(socket->listening, F_GETLK, F_WRLCK, byte) != F_UNLCK;
}

static void set_engaged(struct socket *socket, bool engaged)
{
	struct listening *listening = socket->listening;
	short type = engaged ? F_RDLCK : F_UNLCK;

	listening->engaged = engaged;
	lock_byte(listening, F_SETLK, type, BYTE_ENGAGED);
	if (listening->claim)
		lock_byte(listening, F_SETLK, type,
			  BYTE_CLAIMED_BY_USER + (off_t)listening->claimant);
}

static void pass_on(struct listening *listening)
{
	struct connection *connection;

	while ((connection = sdp_listener_take(listening->claim))) {
		struct passed passed = {connection->local, connection->remote};

		bridge_send(connection, listening->queue_input, &passed, sizeof(passed));
	}
}

static void give_up_claim(struct listening *listening)
{
	if (!listening->claim)
		return;
	if (another_holds(listening->kernel.socket, BYTE_ENGAGED))
		pass_on(listening);
	sdp_listener_close(listening->claim);
	listening->claim = NULL;
}

static void pass_on_stale(struct task *task)
{
	hub_lock();
	list_for_each(node, &listenings) {
		struct listening *listening = listening_at(node);
		struct socket *socket = listening->kernel.socket;

		if (!listening->claim || !listening->claim->waiting_count ||
		    listening->queue_input < 0)
			continue;
		if (!listening->moved && another_holds(socket, BYTE_ENGAGED)) {
			pass_on(listening);
			set_engaged(socket, false);
			socket_tell(socket, EVENTS_IN);
		} else {
			reactor_schedule(task, clock_now_ns() + STALE);
		}
		listening->moved = false;
	}
	hub_unlock();
}

void listening_changed(struct socket *socket)
{
	struct listening *listening = socket->listening;

	if (listening->queue_input < 0 || !listening->claim)
		return;
	if (!listening->engaged && another_holds(socket, BYTE_ENGAGED)) {
		pass_on(listening);
	} else if (listening->claim->waiting_count == 1) {
		listening->moved = true;
		reactor_schedule(&stale_check, clock_now_ns() + STALE);
	}
}

static bool is_willing(struct owner *owner)
{
	struct socket *socket = container_of(owner, struct socket, owner);
	struct listening *listening = socket->listening;

	if (listening->engaged)
		return true;
	if (!another_holds(socket, BYTE_CLAIMED_BY_USER + (off_t)listening->claimant))
		return !listening->forked_ns || clock_now_ns() > listening->forked_ns + HEAD_START;
	give_up_claim(listening);
	return false;
}

static int claim(struct socket *socket)
{
	struct listening *listening = socket->listening;
	struct listener model = {
		.local = socket->local,
		.ipv6_only = socket->family == AF_INET6 &&
			     options_number(socket, IPPROTO_IPV6, IPV6_V6ONLY),
		.backlog = listening->backlog,
		.owner = &socket->owner,
		.willing = is_willing,
	};

	listening->claimant = geteuid();
	return sdp_listener_open(&model, &listening->claim);
}

static void on_source(struct edge *edge, uint32_t events UNUSED)
{
	struct source *source = container_of(edge, struct source, edge);

	source->maybe_ready = true;
	socket_tell(source->socket, EVENTS_IN);
}

static int watch_source(struct source *source)
{
	source->maybe_ready = source->edge.fd >= 0;
	return source->maybe_ready ? edge_watch(&source->edge, EPOLLIN) : 0;
}

static bool is_ready(struct source *source)
{
	if (source->maybe_ready)
		source->maybe_ready =
			NEXT(poll)(&(struct pollfd){.fd = source->edge.fd, .events = POLLIN}, 1, 0);
	return source->maybe_ready;
}

static int watch_kernel(struct socket *socket)
{
	struct source *kernel = &socket->listening->kernel;
	int error;

	kernel->edge.fd = descriptor_keep(NEXT(fcntl)(socket->file.fd, F_DUPFD_CLOEXEC, 0));
	error = kernel->edge.fd < 0 ? kernel->edge.fd : watch_source(kernel);
	if (!error)
		error = watch_source(&socket->listening->queue);
	if (error)
		edge_close(&kernel->edge);
	return error;
}

int listening_engage(struct socket *socket)
{
	struct listening *listening = socket->listening;
	int error;

	if (likely(listening->engaged) || socket->file.fd < 0)
		return 0;
	error = listening->kernel.edge.fd < 0 ? watch_kernel(socket) : 0;
	if (error)
		return error;
	if (!listening->claim)
		claim(socket);
	set_engaged(socket, true);
	loan_return(socket);
	return 0;
}

unsigned int listening_events(struct socket *socket)
{
	struct listening *listening = socket->listening;

	/* The program's accept() will then tell it of the error. */
	if (listening_engage(socket))
		return EVENTS_IN;
	return (listening->claim && listening->claim->waiting_count) ||
			       is_ready(&listening->queue) || is_ready(&listening->kernel)
		       ? EVENTS_IN
		       : 0;
}

bool listening_is_claimed(const struct socket *socket)
{
	return socket->listening && socket->listening->claim;
}

void listening_closed(struct socket *socket)
{
	edge_close(&socket->listening->kernel.edge);
	set_engaged(socket, false);
}

void listening_stop(struct socket *socket)
{
	struct listening *listening = socket->listening;

	if (!listening)
		return;
	give_up_claim(listening);
	edge_close(&listening->kernel.edge);
	edge_close(&listening->queue.edge);
	descriptor_close(listening->queue_input);
	list_remove(&listening->node);
	free(listening);
	socket->listening = NULL;
}

static int start_listening(struct socket *socket, unsigned int backlog)
{
	struct listening *listening = malloc(sizeof(*listening));
	struct source source = {{-1, on_source}, socket, false};

	if (!listening)
		return -ENOMEM;
	*listening = (struct listening){
		.backlog = backlog, .kernel = source, .queue = source, .queue_input = -1};
	list_append(&listenings, &listening->node);
	socket->listening = listening;
	return claim(socket);
}

/* The claim comes first where it can, so that a port that is seen to listen takes SDP too. */
static int listen_anew(struct socket *socket, int fd, int backlog)
{
	bool taken;
	int error;

	address_learn_local(socket);
	if (!socket->local.port) {
		if (NEXT(listen)(fd, backlog))
			return -errno;
		address_learn_local(socket);
	}
	taken = sdp_takes_port(settings_get(), socket->local.port);
	error = taken ? start_listening(socket, MIN((unsigned int)backlog, SOMAXCONN)) : 0;
	if (!taken || (error && settings_get()->sdp != SDP_ONLY)) {
		listening_stop(socket);
		socket_become(socket, FILE_NONE);
		return SOCKETS_PASS;
	}
	if (!error && NEXT(listen)(fd, backlog))
		error = -errno;
	if (error)
		listening_stop(socket);
	else
		socket_become(socket, FILE_LISTENER);
	return error;
}

int sockets_listen(int fd, int backlog)
{
	struct socket *socket = call_begin_on_socket(fd);
	int result = -EINVAL;

	if (!socket)
		return SOCKETS_PASS;
	if (socket->file.kind == FILE_FRESH) {
		result = listen_anew(socket, fd, backlog);
	} else if (socket->listening) {
		socket->listening->backlog = MIN((unsigned int)backlog, SOMAXCONN);
		if (socket->listening->claim)
			socket->listening->claim->backlog = socket->listening->backlog;
		result = SOCKETS_PASS;
	}
	call_end();
	return result;
}

/* The arguments of accept4(). */
struct acceptance {
	struct sockaddr *address;
	socklen_t *length;
	int flags;
};

/* The descriptor comes first, so that no connection is lost for want of one. */
static int open_accepted(struct socket *listener, int flags, struct socket **accepted)
{
	int fd = NEXT(socket)(listener->family, SOCK_STREAM | flags, 0);

	if (fd < 0)
		return -errno;
	*accepted =
		fd < SOCKETS_MAX ? socket_open(fd, listener->family, flags & SOCK_NONBLOCK) : NULL;
	if (!*accepted) {
		NEXT(close)(fd);
		return -ENOMEM;
	}
	options_inherit(*accepted, listener);
	return fd;
}

static int close_accepted(int fd, int error)
{
	file_detach(fd);
	NEXT(close)(fd);
	return error;
}

static int accept_sdp(struct socket *listener, const struct acceptance *asked)
{
	struct listening *listening = listener->listening;
	bool queued = is_ready(&listening->queue);
	struct socket *accepted = NULL;
	struct passed passed;
	int error = 0;
	int end = -1;
	int fd;

	if (!queued && (!listening->claim || !listening->claim->waiting_count))
		return -EAGAIN;
	fd = open_accepted(listener, asked->flags, &accepted);
	if (!accepted)
		return fd;
	if (queued && host_receive(listening->queue.edge.fd, &passed, sizeof(passed), &end) > 0 &&
	    end >= 0) {
		accepted->local = passed.local;
		accepted->remote = passed.remote;
		bridge_take_over(accepted, end);
		descriptor_close(end);
	} else if (listening->claim && listening->claim->waiting_count) {
		socket_attach(accepted, sdp_listener_take(listening->claim));
		listening->moved = true;
	} else {
		error = -EAGAIN;
	}
	if (!error && asked->address)
		error = address_report(accepted, &accepted->remote, asked->address, asked->length);
	return error ? close_accepted(fd, error) : fd;
}

/* A blocking socket would keep the loser of a race between processes from its SDP connections. */
static int accept_tcp(struct socket *listener, const struct acceptance *asked)
{
	struct listening *listening = listener->listening;
	bool shared = listening->queue_input >= 0;
	int fd = -EAGAIN;

	listening->kernel.maybe_ready = true;
	if (!is_ready(&listening->kernel))
		return fd;
	lock_byte(listening, F_SETLKW, F_WRLCK, BYTE_ACCEPTING);
	if (!shared || is_ready(&listening->kernel)) {
		fd = NEXT(accept4)(listening->kernel.edge.fd, asked->address, asked->length,
				   asked->flags);
		fd = fd < 0 ? -errno : fd;
		file_detach(fd);
	}
	lock_byte(listening, F_SETLK, F_UNLCK, BYTE_ACCEPTING);
	return fd;
}

static int accept_either(struct socket *listener, const void *asked)
{
	struct wait wait = {0};

	while (listener->listening) {
		struct listening *listening = listener->listening;
		int result = listening_engage(listener);

		if (result)
			return result;
		result = -EAGAIN;
		listening->kernel_first = !listening->kernel_first;
		if (listening->kernel_first && listening->kernel.maybe_ready)
			result = accept_tcp(listener, asked);
		if (result == -EAGAIN)
			result = accept_sdp(listener, asked);
		if (result == -EAGAIN)
			result = accept_tcp(listener, asked);
		if (result != -EAGAIN || listener->nonblocking)
			return result;
		result = call_block(&wait, listener, listener->receive_timeout_ns);
		if (result)
			return result;
	}
	return SOCKETS_PASS;
}

int sockets_accept(int fd, struct sockaddr *address, socklen_t *length, int flags)
{
	if (flags & ~(SOCK_NONBLOCK | SOCK_CLOEXEC))
		return -EINVAL;
	return call_with_restarts(fd, accept_either, &(struct acceptance){address, length, flags});
}

static void open_queue(struct listening *listening)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends))
		return;
	listening->queue.edge.fd = descriptor_keep(ends[0]);
	listening->queue_input = descriptor_keep(ends[1]);
	if (listening->kernel.edge.fd >= 0)
		watch_source(&listening->queue);
	if (listening->claim && listening->claim->waiting_count)
		reactor_schedule(&stale_check, clock_now_ns() + STALE);
}

/* A fork closes private descriptors, so plain copies make the journey. */
void listening_before_fork(void)
{
	list_for_each(node, &listenings) {
		struct listening *listening = listening_at(node);

		if (listening->queue_input < 0)
			open_queue(listening);
		listening->travelling[0] =
			NEXT(fcntl)(listening->queue.edge.fd, F_DUPFD_CLOEXEC, 0);
		listening->travelling[1] = NEXT(fcntl)(listening->queue_input, F_DUPFD_CLOEXEC, 0);
	}
}

static void stay_after_fork(struct listening *listening)
{
	struct socket *socket = listening->kernel.socket;

	NEXT(close)(listening->travelling[0]);
	NEXT(close)(listening->travelling[1]);
	/* A daemon's workers may become another user, whom its clients cannot reach. */
	if (!listening->claim && !listening->forked_ns && !claim(socket))
		loan_return(socket);
	if (!listening->forked_ns)
		listening->forked_ns = clock_now_ns();
	/* Closing any copy of a descriptor ends the process's locks on it. */
	set_engaged(socket, listening->engaged);
}

void listening_after_fork(bool in_child)
{
	list_for_each(node, &listenings) {
		struct listening *listening = listening_at(node);

		if (!in_child) {
			stay_after_fork(listening);
			continue;
		}
		listening->claim = NULL;
		listening->engaged = false;
		listening->forked_ns = 0;
		listening->kernel.edge.fd = -1;
		listening->queue.edge.fd = descriptor_keep(listening->travelling[0]);
		listening->queue_input = descriptor_keep(listening->travelling[1]);
	}
}
