/* SPDX-License-Identifier: BSD-3-Clause */
/* listen() and connect(), which are the kernel's. With --sdp=only, a client also knocks. */
#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/moving.h"
#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/sdp/knock.h"
#include "stack/sdp/ports.h"

/* A server that has just been executed has this long to listen again. */
#define GRACE (500 * MILLISECOND)
/* A host that says nothing has this long, since its link may be coming up. */
#define GRACE_FOR_SILENCE (30 * SECOND)
#define KNOCK_PAUSE (20 * MILLISECOND)

void sockets_touch(int fd)
{
	struct file *file = file_at(fd);

	if (!file || !load_relaxed(&file->needs) || !(file = call_begin_on(fd)))
		return;
	if (file->kind == FILE_LISTENER)
		socket_engage(socket_of(file));
	call_end();
}

void sockets_listening(int fd)
{
	struct file *file = sockets_memory_is_borrowed() ? NULL : call_begin_on(fd);

	if (!file)
		return;
	if (file->kind != FILE_EPOLL) {
		file_set_kind(file, FILE_LISTENER);
		file->needs |= NEED_FIRST_USE;
	}
	call_end();
	sockets_touch(fd);
}

static bool is_near(const struct tcp_ends *ends)
{
	const union ibv_gid *address = &ends->remote.address;

	return gid_is_any(address) || gid_is_loopback(address) || port_owns(address);
}

/*
 * Returns 0 for a welcome, SOCKETS_PASS if the bytes must start on TCP, or -errno. A listener on
 * this host is only silent if it is stopped.
 */
static int knock_once(struct socket *socket, const struct tcp_ends *ends)
{
	enum knock_answer answer;
	struct knock *knock;
	int error = knock_start(ends, is_near(ends), &socket->owner, &knock);

	if (error)
		return error;
	while (knock->answer == KNOCK_PENDING)
		call_pause(&socket->file, SECOND);
	answer = knock->answer;
	knock_end(knock);
	if (answer == KNOCK_DEFERRED)
		return SOCKETS_PASS;
	if (answer == KNOCK_REFUSED)
		return -ECONNREFUSED;
	return answer >= KNOCK_WELCOMED || is_near(ends) ? 0 : -ETIMEDOUT;
}

/* The knock names our port, so that is chosen first. */
static int knock_first(struct socket *socket, int fd, struct tcp_ends *ends)
{
	union cm_address any = {.any.sa_family =
					(sa_family_t)tcp_option(fd, SOL_SOCKET, SO_DOMAIN)};
	struct tcp_ends bound;
	int error = adapter_start();

	tcp_read_ends(fd, &bound);
	if (!bound.local.port && !bind(fd, &any.any, sizeof(any)))
		tcp_read_ends(fd, &bound);
	ends->local = (struct endpoint){.port = bound.local.port};
	return error ? error : knock_once(socket, ends);
}

/* The adapter starts first: the flag says that no stranger can be holding this host's RoCE port. */
static void flag_for_server(struct socket *socket, int fd, const struct tcp_ends *ends)
{
	enum handshake_flag flag = settings_get()->sdp == SDP_ONLY ? FLAG_INSISTS : FLAG_WILLING;
	struct port_info port;

	if (socket->own_hop_limit || is_near(ends) || adapter_start())
		return;
	port_query(&port);
	if (port.has_uplink && !is_near(ends) && tcp_raise_flag(fd, &ends->remote.address, flag))
		socket->own_hop_limit = -1;
}

static bool may_come_yet(int verdict)
{
	return verdict == -ECONNREFUSED || verdict == -ETIMEDOUT;
}

/* The kernel has connected, or is trying to. Returns 0, or why SDP cannot carry the stream. */
static int insist(struct socket *socket, const struct tcp_ends *ends, int verdict)
{
	uint64_t start_ns = clock_now_ns();
	struct tcp_ends found;
	struct tcp_view view;

	socket_seek(socket, HASTE_INSISTS);
	/* One that has reached itself has no listener to ask. */
	if (tcp_read_ends(socket_fd(socket), &found) && endpoint_equal(&found.local, &found.remote))
		return 0;
	while (verdict && verdict != SOCKETS_PASS &&
	       clock_now_ns() - start_ns < (verdict == -ETIMEDOUT ? GRACE_FOR_SILENCE : GRACE)) {
		/* If the kernel's attempt has failed, the program learns that from the kernel. */
		if (socket->has_met || !tcp_look(socket_fd(socket), &view) ||
		    view.phase == PHASE_CLOSED)
			return 0;
		call_pause(&socket->file, KNOCK_PAUSE);
		verdict = socket->has_met ? 0 : knock_once(socket, ends);
	}
	if (!verdict || socket->has_met)
		return 0;
	socket->owed = false;
	socket_settle(socket, "it has not been busy");
	socket->sought = false;
	if (verdict == SOCKETS_PASS)
		return 0;
	NEXT(connect)
	(socket_fd(socket), &(struct sockaddr){AF_UNSPEC, {0}}, sizeof(struct sockaddr));
	tcp_option(socket_fd(socket), SOL_SOCKET, SO_ERROR);
	return verdict;
}

/* Returns whether the call starts a connection that may move. */
static bool prepare(struct socket *socket, int fd, const struct sockaddr *address, socklen_t length,
		    struct tcp_ends *ends)
{
	if (!endpoint_from_address(&ends->remote, &ends->scope, address, length)) {
		socket_settle(socket, "it is not connected");
		return false;
	}
	if (socket->role == TCP_ROLE_UNKNOWN && !socket->shared) {
		count_shared(COUNTER_SDP_STREAMS, 1);
		socket->role = TCP_ROLE_CLIENT;
	}
	socket_engage(socket);
	if (!sdp_takes_port(settings_get(), ends->remote.port))
		return false;
	flag_for_server(socket, fd, ends);
	return true;
}

void sockets_fast_open(int fd, const struct sockaddr *address, socklen_t length)
{
	struct socket *socket = sockets_memory_is_borrowed() ? NULL : call_begin_on_stream(fd);

	if (socket) {
		prepare(socket, fd, address, length, &(struct tcp_ends){0});
		call_end();
	}
}

int sockets_connect(int fd, const struct sockaddr *address, socklen_t length)
{
	struct socket *socket = sockets_memory_is_borrowed() ? NULL : call_begin_on_stream(fd);
	struct tcp_ends ends = {0};
	int verdict = SOCKETS_PASS;
	struct tcp_view view;
	int result;

	if (!socket)
		return SOCKETS_PASS;
	if (prepare(socket, fd, address, length, &ends) && settings_get()->sdp == SDP_ONLY &&
	    tcp_look(fd, &view) && view.phase == PHASE_CLOSED)
		verdict = knock_first(socket, fd, &ends);
	call_end();
	if (verdict && !may_come_yet(verdict))
		return verdict;
	result = NEXT(connect)(fd, address, length) ? -errno : 0;
	if ((result && result != -EINPROGRESS && result != -EINTR) ||
	    !(socket = call_begin_on_stream(fd)))
		return result;
	verdict = insist(socket, &ends, verdict);
	call_end();
	return verdict ? verdict : result;
}
