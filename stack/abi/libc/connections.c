/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that make sockets, connect them and ask about them. */
#include "stack/abi/libc/wrapper.h"

#include <netinet/in.h>

EXPORT int socket(int family, int type, int protocol)
{
	int fd = NEXT(socket)(family, type, protocol);

	SERVE_IF(fd >= 0 && (family == AF_INET || family == AF_INET6) &&
			 (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
			 (!protocol || protocol == IPPROTO_TCP) && CALLED_BY_PROGRAM() &&
			 sockets_enabled(),
		 sockets_add_socket(fd));
	return fd;
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	SERVE_IF(is_stream(fd), sockets_connect(fd, address.__sockaddr__, length));
	return NEXT(connect)(fd, address, length);
}

EXPORT int listen(int fd, int backlog)
{
	int result = NEXT(listen)(fd, backlog);

	if (unlikely(is_tracked(fd)) && !result)
		sockets_listening(fd);
	return result;
}

static void touch_listener(int fd)
{
	if (unlikely(sockets_kind(fd) == FILE_LISTENER))
		sockets_touch(fd);
}

static int accepted(int listener, int fd)
{
	if (fd >= 0 && unlikely(sockets_enabled()))
		sockets_accepted(listener, fd);
	return fd;
}

EXPORT int accept(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	touch_listener(fd);
	return accepted(fd, NEXT(accept)(fd, address, length));
}

EXPORT int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
	touch_listener(fd);
	return accepted(fd, NEXT(accept4)(fd, address, length, flags));
}

EXPORT int shutdown(int fd, int how)
{
	SERVE_IF(is_stream(fd), sockets_shutdown(fd, how));
	return NEXT(shutdown)(fd, how);
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	int result;

	if (unlikely(is_tracked(fd)))
		sockets_expect_option(fd, level, name, value, length);
	SERVE_IF(is_stream(fd), sockets_set_option(fd, level, name, value, length));
	result = NEXT(setsockopt)(fd, level, name, value, length);
	if (unlikely(sockets_kind(fd) == FILE_LISTENER) && level == IPPROTO_TCP)
		sockets_listening(fd);
	return result;
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	touch_listener(fd);
	SERVE_IF(is_stream(fd), sockets_get_option(fd, level, name, value, length));
	return NEXT(getsockopt)(fd, level, name, value, length);
}
