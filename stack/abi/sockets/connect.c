/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/connect.h"

#include <fcntl.h>

#include "stack/abi/sockets/address.h"
#include "stack/abi/sockets/bridge.h"
#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/listening.h"
#include "stack/abi/sockets/loan.h"
#include "stack/abi/sockets/options.h"
#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/net/address.h"
#include "stack/net/route.h"
#include "stack/sdp/ports.h"

/* How long a host that says nothing is waited for: when TCP can take over, and when it cannot. */
#define DIAL_TIMEOUT (200 * MILLISECOND)
#define DIAL_TIMEOUT_ONLY (30 * SECOND)
/* After that, connections to it go straight to TCP for a while. */
#define SILENCE_REMEMBERED (10 * SECOND)

static struct silent_host {
	union ibv_gid address;
	uint64_t until_ns;
} silent_hosts[256];

static struct silent_host *silent_host(const union ibv_gid *address)
{
	return &silent_hosts[address->raw[14] ^ address->raw[15]];
}

static bool may_fall_back(void)
{
	return settings_get()->sdp != SDP_ONLY;
}

static bool is_ours(const union ibv_gid *address)
{
	return gid_is_loopback(address) || port_owns(address);
}

/* Spares a program that talks to the whole Internet a wait, or a message, for each connection. */
static bool is_worth_trying(const union ibv_gid *address)
{
	const struct silent_host *host = silent_host(address);
	struct port_info port;

	port_query(&port);
	return is_ours(address) || (port.has_uplink && (!gid_equal(&host->address, address) ||
							clock_now_ns() >= host->until_ns));
}

static union ibv_gid loopback_like(const union ibv_gid *address)
{
	return gid_is_ipv4(address) ? gid_from_ipv4(htobe32(INADDR_LOOPBACK))
				    : gid_from_bytes(AF_INET6, &in6addr_loopback);
}

/* The kernel's socket holds the port, so that no TCP connection or listener gets it too. */
static int choose_port(struct socket *socket)
{
	union cm_address address;
	socklen_t length;

	address_learn_local(socket);
	if (socket->local.port)
		return 0;
	if (socket->options)
		setsockopt(socket->file.fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){0},
			   sizeof(int));
	length = address_build(&address, socket, &socket->local);
	if (bind(socket->file.fd, &address.any, length))
		return -EADDRNOTAVAIL;
	address_learn_local(socket);
	return 0;
}

static int choose_source(struct socket *socket)
{
	const union ibv_gid *destination = &socket->remote.address;
	union ibv_gid *source = &socket->local.address;
	struct route route;
	int error;

	if (!gid_is_any(source))
		return gid_is_ipv4(source) == gid_is_ipv4(destination) ? 0 : -ENETUNREACH;
	if (is_ours(destination)) {
		*source = gid_is_loopback(destination) ? loopback_like(destination) : *destination;
		return 0;
	}
	error = route_find(&route, NULL, destination, socket->scope);
	if (!error)
		*source = route.source;
	return error;
}

static int dial(struct socket *socket)
{
	union ibv_gid *destination = &socket->remote.address;
	struct dial dial = {.scope = socket->scope, .timeout_ns = DIAL_TIMEOUT_ONLY};
	struct connection *connection;
	int error = adapter_start();

	if (gid_is_any(destination))
		*destination = loopback_like(destination);
	if (!error && may_fall_back() && !is_worth_trying(destination))
		error = -ENETUNREACH;
	if (!error)
		error = choose_port(socket);
	if (!error)
		error = choose_source(socket);
	if (error)
		return error;
	if (may_fall_back() && !is_ours(destination))
		dial.timeout_ns = DIAL_TIMEOUT;
	dial.tos = (uint8_t)(gid_is_ipv4(destination)
				     ? options_number(socket, IPPROTO_IP, IP_TOS)
				     : options_number(socket, IPPROTO_IPV6, IPV6_TCLASS));
	error = connection_dial(&socket->local, &socket->remote, &dial, &connection);
	if (!error)
		socket_attach(socket, connection);
	return error;
}

static void abandon_dial(struct socket *socket, enum file_kind kind)
{
	connection_release(socket->connection, true);
	socket->connection = NULL;
	socket->connect_unreported = false;
	socket_become(socket, kind);
}

bool connect_fall_back(struct socket *socket)
{
	int error = socket->connection->error;
	int fd = socket->file.fd;
	union cm_address address;
	socklen_t length;
	int flags;

	if (!may_fall_back() || fd < 0 || error == ECONNRESET)
		return false;
	if (error != ECONNREFUSED)
		*silent_host(&socket->remote.address) = (struct silent_host){
			socket->remote.address, clock_now_ns() + SILENCE_REMEMBERED};
	/* A thread that waits in connect() makes that call again, and the kernel's then waits. */
	flags = NEXT(fcntl)(fd, F_GETFL);
	length = address_build(&address, socket, &socket->remote);
	NEXT(fcntl)(fd, F_SETFL, flags | O_NONBLOCK);
	error = NEXT(connect)(fd, &address.any, length) ? errno : 0;
	NEXT(fcntl)(fd, F_SETFL, flags);
	if (error && error != EINPROGRESS) {
		socket->connection->error = error;
		return false;
	}
	count_shared(COUNTER_SDP_FALLBACKS, 1);
	abandon_dial(socket, FILE_NONE);
	return true;
}

static int begin(struct socket *socket, const struct sockaddr *address, socklen_t length)
{
	int error;

	if (!address_parse(address, length, socket->family, &socket->remote, &socket->scope) ||
	    gid_is_multicast(&socket->remote.address) ||
	    (socket->family == AF_INET6 && gid_is_ipv4(&socket->remote.address) &&
	     options_number(socket, IPPROTO_IPV6, IPV6_V6ONLY)))
		return SOCKETS_PASS;
	if (sdp_takes_port(settings_get(), socket->remote.port)) {
		error = dial(socket);
		socket->connect_unreported = !error;
		if (!error || !may_fall_back())
			return error;
		count_shared(COUNTER_SDP_FALLBACKS, 1);
	}
	socket_become(socket, FILE_NONE);
	return SOCKETS_PASS;
}

/* `unfinished` is the error for a dial that goes on. */
static int finish(struct socket *socket, int unfinished)
{
	struct wait wait = {0};
	int error;

	while (socket->connection && socket->connection->state == CONNECTION_DIALING) {
		error = socket->nonblocking ? -EAGAIN
					    : call_block(&wait, socket, socket->send_timeout_ns);
		if (error)
			return error == -EAGAIN ? unfinished : error;
	}
	if (!socket->connection)
		return socket->file.kind == FILE_BRIDGED ? 0 : SOCKETS_PASS;
	if (socket->connection->state == CONNECTION_FAILED) {
		error = connection_take_error(socket->connection);
		abandon_dial(socket, FILE_FRESH);
		return error ? error : -ECONNABORTED;
	}
	socket->connect_unreported = false;
	return socket->for_kernel ? bridge_open(socket) : 0;
}

struct destination {
	const struct sockaddr *address;
	socklen_t length;
};

static int connect_once(struct socket *socket, const void *arguments)
{
	const struct destination *destination = arguments;
	int error;

	if (socket->file.kind == FILE_FRESH) {
		error = begin(socket, destination->address, destination->length);
		return error ? error : finish(socket, -EINPROGRESS);
	}
	if (socket->file.kind == FILE_LISTENER)
		return SOCKETS_PASS;
	if (!socket->connect_unreported)
		return -EISCONN;
	call_progress();
	return socket->connection ? finish(socket, -EALREADY) : -EISCONN;
}

int sockets_connect(int fd, const struct sockaddr *address, socklen_t length)
{
	return call_with_restarts(fd, connect_once, &(struct destination){address, length});
}

int sockets_shutdown(int fd, int how)
{
	struct socket *socket = call_begin_on_socket(fd);
	int result = SOCKETS_PASS;

	if (!socket)
		return result;
	loan_claim(socket);
	if (how >= SHUT_RD && how <= SHUT_RDWR && socket->connection) {
		result = connection_shutdown(socket->connection, how);
	} else if ((how == SHUT_RD || how == SHUT_RDWR) && socket->listening) {
		result = NEXT(shutdown)(fd, how) ? -errno : 0;
		listening_stop(socket);
		socket_become(socket, FILE_FRESH);
	}
	call_end();
	return result;
}
