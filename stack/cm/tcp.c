/* SPDX-License-Identifier: BSD-3-Clause */
/* These are system calls, because with --sdp this library takes the C library's for streams. */
#include "stack/cm/tcp.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/cm/id.h"
#include "stack/net/address.h"
#include "stack/net/namespace.h"

#define FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

static int abandon(int fd)
{
	int error = errno;

	descriptor_close(fd);
	return -error;
}

static int open_on(const union ibv_gid *address)
{
	union cm_address local = address_make(address, 0);
	int fd = namespace_socket(gid_family(address), SOCK_STREAM | FLAGS, 0);

	return fd >= 0 && syscall(SYS_bind, fd, &local, sizeof(local)) ? abandon(fd) : fd;
}

static int read_port(int fd, uint16_t *port)
{
	union cm_address local = {0};
	socklen_t length = sizeof(local);

	if (syscall(SYS_getsockname, fd, &local, &length))
		return abandon(fd);
	*port = address_port(&local);
	return fd;
}

int tcp_listen(const union ibv_gid *address, uint16_t *port)
{
	int fd = open_on(address);

	if (fd < 0)
		return fd;
	return syscall(SYS_listen, fd, SOMAXCONN) ? abandon(fd) : read_port(fd, port);
}

int tcp_dial(const struct way *way, uint16_t remote_port, uint16_t *local_port)
{
	union cm_address remote = address_make(&way->remote, remote_port);
	int fd = open_on(&way->local);

	if (fd < 0)
		return fd;
	if (gid_is_link_local(&way->local))
		remote.ipv6.sin6_scope_id = address_make(&way->local, 0).ipv6.sin6_scope_id;
	if (syscall(SYS_connect, fd, &remote, sizeof(remote)) && errno != EINPROGRESS)
		return abandon(fd);
	return read_port(fd, local_port);
}

int tcp_accept(int listener, union ibv_gid *remote, uint16_t *remote_port)
{
	union cm_address caller = {0};
	socklen_t length = sizeof(caller);
	int fd = descriptor_keep((int)syscall(SYS_accept4, listener, &caller, &length, FLAGS));

	*remote = address_gid(&caller);
	*remote_port = address_port(&caller);
	return fd;
}

/* A refused or unanswered SYN says nothing of the process: a firewall does the same. */
enum tcp_news tcp_read_news(int fd)
{
	uint8_t byte = TCP_NEWS_VOID;
	long length = syscall(SYS_recvfrom, fd, &byte, sizeof(byte), 0, NULL, NULL);

	if (!length || (length < 0 && errno == ECONNRESET))
		return TCP_NEWS_CLOSED;
	if (length < 0 && errno == EAGAIN)
		return TCP_NEWS_NONE;
	return byte == TCP_NEWS_CONFIRMED ? TCP_NEWS_CONFIRMED : TCP_NEWS_VOID;
}

void tcp_tell(int fd, enum tcp_news news)
{
	uint8_t byte = news;

	syscall(SYS_sendto, fd, &byte, sizeof(byte), MSG_NOSIGNAL, NULL, 0);
}
