/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/options.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/loan.h"
#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/mem/guard.h"

/* The states in struct tcp_info. glibc's header has their names, but only half of that struct. */
enum {
	STATE_ESTABLISHED = 1,
	STATE_SYN_SENT = 2,
	STATE_FIN_WAIT_2 = 5,
	STATE_CLOSED = 7,
	STATE_CLOSE_WAIT = 8,
};

/* A successful setsockopt(), to be made again on another of the kernel's sockets. */
struct option_record {
	struct option_record *next;
	int level;
	int name;
	socklen_t length;
	union {
		int number;
		struct timeval time;
		struct linger linger;
	} value;
};

int options_number(const struct socket *socket, int level, int name)
{
	socklen_t length = sizeof(int);
	int number = 0;

	NEXT(getsockopt)(socket->file.fd, level, name, &number, &length);
	return number;
}

static uint64_t timeout_of(const struct timeval *time)
{
	if (time->tv_sec < 0)
		return 1;
	return (uint64_t)MIN(time->tv_sec, INT32_MAX) * SECOND +
	       (uint64_t)time->tv_usec * MICROSECOND;
}

void options_apply(struct socket *socket)
{
	struct connection *connection = socket->connection;

	for (const struct option_record *record = socket->options; record; record = record->next) {
		if (record->level != SOL_SOCKET)
			continue;
		if (record->name == SO_RCVTIMEO)
			socket->receive_timeout_ns = timeout_of(&record->value.time);
		else if (record->name == SO_SNDTIMEO)
			socket->send_timeout_ns = timeout_of(&record->value.time);
		else if (record->name == SO_LINGER)
			socket->abort_on_close =
				record->value.linger.l_onoff && !record->value.linger.l_linger;
		else if (record->name == SO_RCVLOWAT && connection)
			connection->low_water = MAX((uint32_t)record->value.number, 1);
		else if (record->name == SO_RCVBUF && connection)
			connection_set_window(
				connection, (size_t)options_number(socket, SOL_SOCKET, SO_RCVBUF));
	}
}

static int remember(struct socket *socket, int level, int name, const void *value, socklen_t length)
{
	struct option_record **link = &socket->options;

	if (length > sizeof((*link)->value) || !value)
		return 0;
	while (*link && ((*link)->level != level || (*link)->name != name))
		link = &(*link)->next;
	if (!*link)
		*link = calloc(1, sizeof(**link));
	if (!*link)
		return -ENOMEM;
	(*link)->level = level;
	(*link)->name = name;
	(*link)->length = length;
	memcpy(&(*link)->value, value, length);
	return 0;
}

static void replay(const struct option_record *record, int fd)
{
	NEXT(setsockopt)(fd, record->level, record->name, &record->value, record->length);
}

/* A filter's value is a pointer, which is good no longer. */
static bool can_be_replayed(const struct option_record *record)
{
	return record->level != SOL_SOCKET ||
	       (record->name != SO_ATTACH_FILTER && record->name != SO_ATTACH_REUSEPORT_CBPF);
}

void options_inherit(struct socket *socket, const struct socket *listener)
{
	for (const struct option_record *record = listener->options; record;
	     record = record->next) {
		if (can_be_replayed(record)) {
			replay(record, socket->file.fd);
			remember(socket, record->level, record->name, &record->value,
				 record->length);
		}
	}
}

void options_carry_over(const struct socket *socket, int fd)
{
	for (const struct option_record *record = socket->options; record; record = record->next)
		if (record->level == SOL_SOCKET && can_be_replayed(record))
			replay(record, fd);
}

void options_free(struct socket *socket)
{
	while (socket->options) {
		struct option_record *record = socket->options;

		socket->options = record->next;
		free(record);
	}
}

static int open_tcp_socket(int family)
{
	return NEXT(socket)(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

/* A Unix socket knows nothing of TCP or IP, so a TCP socket is made to answer in its place. */
static int descriptor_for_option(const struct socket *socket, int fd, int level, int name)
{
	if (socket->file.kind != FILE_BRIDGED ||
	    (level == SOL_SOCKET && name != SO_DOMAIN && name != SO_PROTOCOL))
		return fd;
	fd = open_tcp_socket(socket->family);
	for (const struct option_record *record = socket->options; record; record = record->next)
		if (record->level != SOL_SOCKET)
			replay(record, fd);
	return fd;
}

int sockets_set_option(int fd, int level, int name, const void *value, socklen_t length)
{
	struct socket *socket = call_begin_on_socket(fd);
	int asked;
	int error;

	if (!socket)
		return SOCKETS_PASS;
	asked = descriptor_for_option(socket, fd, level, name);
	error = NEXT(setsockopt)(asked, level, name, value, length) ? -errno : 0;
	if (asked != fd)
		NEXT(close)(asked);
	if (!error)
		error = remember(socket, level, name, value, length);
	if (!error && level == SOL_SOCKET) {
		options_apply(socket);
		if (name == SO_RCVLOWAT)
			socket_tell(socket, EVENTS_IN);
	}
	call_end();
	return error;
}

static uint8_t state_of(const struct connection *connection)
{
	if (connection->state == CONNECTION_DIALING)
		return STATE_SYN_SENT;
	if (connection_is_closed(connection))
		return STATE_CLOSED;
	if (connection->stream.disconnect_received)
		return STATE_CLOSE_WAIT;
	return connection->write_shut ? STATE_FIN_WAIT_2 : STATE_ESTABLISHED;
}

/* A segment is a packet of the queue pair's. */
static struct tcp_info describe(const struct connection *connection)
{
	struct tcp_info info = {.tcpi_state = STATE_ESTABLISHED};
	struct qp_statistics statistics = {0};
	struct ibv_qp_attr attributes = {.path_mtu = IBV_MTU_1024};

	if (!connection)
		return info;
	if (connection->state == CONNECTION_OPEN || connection->state == CONNECTION_AWAITS_RTU) {
		qp_read_statistics(connection->member.qp, &statistics);
		qp_query(connection->member.qp, &attributes);
	}
	info.tcpi_state = state_of(connection);
	info.tcpi_snd_mss = 128U << attributes.path_mtu;
	info.tcpi_rcv_mss = info.tcpi_advmss = info.tcpi_pmtu = info.tcpi_snd_mss;
	info.tcpi_rtt = (uint32_t)howmany(statistics.round_trip_ns, MICROSECOND);
	info.tcpi_rttvar = (uint32_t)howmany(statistics.round_trip_variation_ns, MICROSECOND);
	info.tcpi_snd_cwnd = statistics.window_packets;
	info.tcpi_unacked = statistics.packets_in_flight;
	info.tcpi_total_retrans = (uint32_t)statistics.packets_resent;
	info.tcpi_rcv_space = (uint32_t)connection->stream.window;
	info.tcpi_bytes_sent = connection->bytes_sent;
	info.tcpi_bytes_acked =
		connection->bytes_sent - MIN(connection->bytes_sent, connection_unsent(connection));
	info.tcpi_bytes_received = connection->bytes_received + connection->stream.unread;
	return info;
}

static int report(void *value, socklen_t *length, const void *answer, socklen_t whole)
{
	int room;

	if (!guarded_copy(&room, length, sizeof(room)))
		return -EFAULT;
	if (room < 0)
		return -EINVAL;
	*length = MIN((socklen_t)room, whole);
	return guarded_copy(value, answer, *length) ? 0 : -EFAULT;
}

static int get_option(struct socket *socket, int fd, int level, int name, void *value,
		      socklen_t *length)
{
	struct connection *connection = socket->connection;
	struct tcp_info info;
	int asked;
	int error;

	if (socket->file.kind == FILE_FRESH || socket->file.kind == FILE_LISTENER)
		return SOCKETS_PASS;
	if (level == SOL_SOCKET && name == SO_ERROR && connection)
		return report(value, length, &(int){-connection_take_error(connection)},
			      sizeof(int));
	if (level == IPPROTO_TCP && (name == TCP_INFO || (name == TCP_MAXSEG && connection))) {
		info = describe(connection);
		return name == TCP_INFO ? report(value, length, &info, sizeof(info))
					: report(value, length, &info.tcpi_snd_mss, sizeof(int));
	}
	asked = descriptor_for_option(socket, fd, level, name);
	error = NEXT(getsockopt)(asked, level, name, value, length) ? -errno : 0;
	if (asked != fd)
		NEXT(close)(asked);
	return error;
}

int sockets_get_option(int fd, int level, int name, void *value, socklen_t *length)
{
	struct socket *socket = call_begin_on_socket(fd);
	int result;

	if (!socket)
		return SOCKETS_PASS;
	result = get_option(socket, fd, level, name, value, length);
	call_end();
	return result;
}

int sockets_ioctl(int fd, unsigned long request, void *argument)
{
	struct socket *socket;
	int result = SOCKETS_PASS;

	if (request != SIOCINQ && request != SIOCOUTQ)
		return result;
	socket = call_begin_on_socket(fd);
	if (!socket)
		return result;
	loan_claim(socket);
	call_progress();
	if (socket->connection) {
		int bytes = (int)(request == SIOCINQ ? socket->connection->stream.unread
						     : connection_unsent(socket->connection));

		result = guarded_copy(argument, &bytes, sizeof(bytes)) ? 0 : -EFAULT;
	}
	call_end();
	return result;
}
