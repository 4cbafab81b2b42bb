/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TCP sockets under --sdp: the calls by which the C library's wrappers reach them. Every descriptor
 * is the kernel's own socket, so most calls only watch. Those that may serve one return its result,
 * -errno, or SOCKETS_PASS for the kernel to serve it. All are safe from any thread, from signal
 * handlers, and after vfork().
 */
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "stack/base/cleanup.h"
#include "stack/base/compiler.h"
#include "stack/sdp/direction.h"

#define SOCKETS_PASS (-4096)
/* The kernel's default for fs.nr_open. Descriptors above it are left to the kernel. */
#define SOCKETS_MAX (1 << 20)

enum file_kind {
	FILE_NONE,
	FILE_EPOLL,
	FILE_LISTENER,
	FILE_STREAM, /* any other TCP socket */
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

/* New descriptors. The first returns `fd`, or closes it and returns -errno for wrong settings. */
int sockets_add_socket(int fd);
void sockets_add_epoll(int fd);
void sockets_accepted(int listener, int fd);
/* One from another process, which may be anything. */
void sockets_adopt(int fd);
void sockets_copied(int from, int to);
/* Before it is closed or replaced. */
void sockets_forget(int fd);

/* Connections. */
int sockets_connect(int fd, const struct sockaddr *address, socklen_t length);
/* Before a send with MSG_FASTOPEN. */
void sockets_fast_open(int fd, const struct sockaddr *address, socklen_t length);
/* After listen(), and after a listener's options have changed. */
void sockets_listening(int fd);
/* Before a call on a listener that this process may have inherited. */
void sockets_touch(int fd);
int sockets_shutdown(int fd, int how);
/* Before any option is set, on a listener too. */
void sockets_expect_option(int fd, int level, int name, const void *value, socklen_t length);
int sockets_set_option(int fd, int level, int name, const void *value, socklen_t length);
int sockets_get_option(int fd, int level, int name, void *value, socklen_t *length);
int sockets_ioctl(int fd, unsigned long request, void *argument);
/* Before any record lock. */
void sockets_expect_lock(int fd);
int sockets_lock(int fd, int command, struct flock *argument);

/* Bytes. */

/*
 * A call that the kernel serves. Its direction stays on TCP until sockets_passed(), or until its
 * thread is cancelled or jumps away. Zero it.
 */
struct passage {
	struct file *file;
	enum direction direction;
	struct _pthread_cleanup_buffer cleanup;
};

/* Added to a read's flags, where it has no other meaning: unlike read(), it waits even for 0 bytes.
 */
#define AS_RECV MSG_NOSIGNAL

/* `flags` are those of send() and recv(). `vector` can be read, and has at most IOV_MAX parts. */
ssize_t sockets_transfer(int fd, enum direction direction, const struct iovec *vector, size_t count,
			 int flags, struct passage *passage);
ssize_t sockets_sendfile(int fd, int source, off_t *offset, size_t length, struct passage *passage);
/* Brings the stream back to TCP, for a call that only the kernel can serve. */
void sockets_bypass(int fd, enum direction direction, const char *reason, struct passage *passage);
/* Before a read that has room for control messages. */
void sockets_expect_control(int fd);
/* Returns `result`, and leaves errno alone. */
ssize_t sockets_passed(struct passage *passage, ssize_t result);

/* These bring it back to TCP: for good; for another process; and for one yet to be spawned. */
void sockets_pin(int fd, const char *reason);
void sockets_hand_over(int fd);
void sockets_promise(int fd);

/* Waiting. A timeout is in nanoseconds, or NEVER; `signals` may be NULL. */
int sockets_poll(struct pollfd *entries, nfds_t count, uint64_t timeout_ns,
		 const sigset_t *signals);
int sockets_select(int limit, fd_set *sets[3], uint64_t timeout_ns, const sigset_t *signals);
int sockets_epoll_control(int epoll_fd, int operation, int fd, struct epoll_event *event);
int sockets_epoll_wait(int epoll_fd, struct epoll_event *events, int capacity, uint64_t timeout_ns,
		       const sigset_t *signals);

/* The process. */
/* Hands over the streams that a new program would inherit; or all, for a copy of this one. */
void sockets_before_spawn(bool copies_all);
/* The same, where their next user will move none, so that no client holds its bytes back for it. */
void sockets_before_going_unseen(void);
/* Brings every stream back to TCP. None moves until sockets_resume(), should the program go on. */
void sockets_pause(bool executes);
void sockets_resume(void);
/* The same, as the program ends. Where TCP would end with it, it also waits for TCP. */
void sockets_exit(bool flush_stdio);
/*
 * Leaves all to the kernel for good, and ends our threads. A sandbox may forbid their calls, or
 * would leave them outside; and a process with threads cannot enter a user namespace.
 */
void sockets_withdraw(void);
/* Before setrlimit(). */
void sockets_expect_limit(int resource, uint64_t limit);
/* Keeps every stream on TCP, since the program can now read and write them unseen. */
void sockets_expect_io_uring(void);
/* The same if code that it loads, or has looked up, can read them unseen. */
void sockets_expect_code(bool reads_unseen);
/* Before memory is made executable. Its code is searched once it has been written. */
void sockets_expect_made_code(void);
/* Keeps them on TCP, but for --sdp=only, since a signal handler could break into that allocator. */
void sockets_expect_own_allocator(void);
