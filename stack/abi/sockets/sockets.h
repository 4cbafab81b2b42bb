/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TCP sockets as SDP streams: the calls by which the C library's wrappers reach them. Each returns
 * its result, -errno, or SOCKETS_PASS when the kernel should serve the call after all. All are safe
 * from any thread and from signal handlers.
 *
 * Every descriptor is a real one. Behind a stream's stands an unconnected TCP socket, which holds
 * its port, flags and options.
 */
#pragma once

#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "stack/base/compiler.h"

#define SOCKETS_PASS (-4096)
/* The kernel's default for fs.nr_open. Descriptors above it are left to the kernel. */
#define SOCKETS_MAX (1 << 20)

enum file_kind {
	FILE_NONE,
	FILE_FRESH,   /* a TCP socket that neither listens nor connects yet */
	FILE_BRIDGED, /* a stream that is relayed through the Unix socket behind the descriptor */
	FILE_EPOLL,
	/* From here on, readiness is ours to tell, */
	FILE_LISTENER,
	/* and from here on, the bytes are ours to move. */
	FILE_STREAM,
	FILE_INHERITED, /* a stream that still lives in an ancestor */
};

extern atomic_int sockets_highest; /* -1 for ever, without --sdp */
extern _Atomic uint8_t sockets_kinds[SOCKETS_MAX];

static inline bool sockets_in_use(void)
{
	return unlikely(load_relaxed(&sockets_highest) >= 0);
}

static inline enum file_kind sockets_kind(int fd)
{
	return unlikely(fd <= load_relaxed(&sockets_highest) && fd >= 0)
		       ? load_relaxed(&sockets_kinds[fd])
		       : FILE_NONE;
}

/* Whether --sdp is on. */
bool sockets_enabled(void);

/* Whether this is a child of vfork(), whose memory describes its parent's descriptors. */
bool sockets_memory_is_borrowed(void);

/* Descriptors. The first two return `fd`, or close it and return -errno. */
int sockets_add_socket(int fd, int family, bool nonblocking);
int sockets_add_epoll(int fd);
void sockets_copied(int from, int to);
void sockets_forget(int fd);
void sockets_set_flags(int fd, int flags); /* those of F_SETFL */

/* These make a stream usable by code that no wrapper sees: stdio, and another process. */
int sockets_hand_to_kernel(int fd);
int sockets_hand_to_process(int fd);

/* Says why a call failed, if the descriptor is what exec or vfork left of a stream. */
void sockets_explain_failure(int fd);

/* Connections. */
int sockets_connect(int fd, const struct sockaddr *address, socklen_t length);
int sockets_listen(int fd, int backlog);
int sockets_accept(int fd, struct sockaddr *address, socklen_t *length, int flags);
int sockets_shutdown(int fd, int how);
int sockets_name(int fd, bool peer, struct sockaddr *address, socklen_t *length);
int sockets_set_option(int fd, int level, int name, const void *value, socklen_t length);
int sockets_get_option(int fd, int level, int name, void *value, socklen_t *length);
int sockets_ioctl(int fd, unsigned long request, void *argument);

/* Bytes. `flags` are those of send() and recv(). */
ssize_t sockets_send(int fd, const struct iovec *vector, size_t count, int flags);
ssize_t sockets_receive(int fd, const struct iovec *vector, size_t count, int flags);
ssize_t sockets_sendfile(int fd, int source, off_t *offset, size_t length);
ssize_t sockets_splice(int from, const off_t *from_offset, int to, const off_t *to_offset,
		       size_t length, unsigned int flags);

/* Waiting. A timeout is in nanoseconds, or NEVER; `signals` may be NULL. */
int sockets_poll(struct pollfd *entries, nfds_t count, uint64_t timeout_ns,
		 const sigset_t *signals);
int sockets_select(int limit, fd_set *sets[3], uint64_t timeout_ns, const sigset_t *signals);
int sockets_epoll_control(int epoll_fd, int operation, int fd, struct epoll_event *event);
int sockets_epoll_wait(int epoll_fd, struct epoll_event *events, int capacity, uint64_t timeout_ns,
		       const sigset_t *signals);

/* The process. */
int sockets_sigaction(int number, const struct sigaction *action, struct sigaction *previous);
/* Waits until what was written has reached its peers. */
void sockets_flush(void);
/* Does that, closes every stream, and relays for as long as a child still uses one. */
void sockets_exit(bool flush_stdio);
