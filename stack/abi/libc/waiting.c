/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that wait for descriptors. */
#include "stack/abi/libc/wrapper.h"

#include <sys/select.h>
#include <sys/time.h>

#include "stack/base/clock.h"

/* What a program built with _FORTIFY_SOURCE calls when it knows the room in the array. */
int __poll_chk(struct pollfd *entries, nfds_t count, int timeout_ms, size_t room);
int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		const sigset_t *signals, size_t room);

static uint64_t from_milliseconds(int timeout_ms)
{
	return timeout_ms < 0 ? NEVER : (uint64_t)timeout_ms * MILLISECOND;
}

/* The kernel has the error for one that is not. */
static bool is_valid(const struct timespec *timeout)
{
	return !timeout || (timeout->tv_sec >= 0 && (uint64_t)timeout->tv_nsec < SECOND);
}

static uint64_t from_timespec(const struct timespec *timeout)
{
	if (!timeout || timeout->tv_sec > INT32_MAX)
		return NEVER;
	return (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_nsec;
}

EXPORT int poll(struct pollfd *entries, nfds_t count, int timeout_ms)
{
	SERVE_IF(sockets_in_use(),
		 sockets_poll(entries, count, from_milliseconds(timeout_ms), NULL));
	return NEXT(poll)(entries, count, timeout_ms);
}

EXPORT int ppoll(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		 const sigset_t *signals)
{
	SERVE_IF(sockets_in_use() && is_valid(timeout),
		 sockets_poll(entries, count, from_timespec(timeout), signals));
	return NEXT(ppoll)(entries, count, timeout, signals);
}

EXPORT int __poll_chk(struct pollfd *entries, nfds_t count, int timeout_ms, size_t room)
{
	if (count > room / sizeof(*entries))
		__chk_fail();
	return poll(entries, count, timeout_ms);
}

EXPORT int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		       const sigset_t *signals, size_t room)
{
	if (count > room / sizeof(*entries))
		__chk_fail();
	return ppoll(entries, count, timeout, signals);
}

/* Linux leaves the time that remains in the timeout. */
static int select_and_count_down(int limit, fd_set *sets[3], struct timeval *timeout)
{
	uint64_t timeout_ns;
	uint64_t start_ns;
	int result;

	if (!timeout || timeout->tv_sec > INT32_MAX)
		return sockets_select(limit, sets, NEVER, NULL);
	if (timeout->tv_sec < 0 || timeout->tv_usec < 0 || timeout->tv_usec > INT32_MAX)
		return SOCKETS_PASS;
	timeout_ns = (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_usec * MICROSECOND;
	start_ns = timeout_ns ? clock_now_ns() : 0;
	result = sockets_select(limit, sets, timeout_ns, NULL);
	if (result != SOCKETS_PASS && timeout_ns) {
		uint64_t waited_ns = clock_now_ns() - start_ns;
		struct timespec left = timespec_from_ns(timeout_ns - MIN(timeout_ns, waited_ns));

		TIMESPEC_TO_TIMEVAL(timeout, &left);
	}
	return result;
}

EXPORT int select(int limit, fd_set *reading, fd_set *writing, fd_set *urgent,
		  struct timeval *timeout)
{
	fd_set *sets[] = {reading, writing, urgent};

	SERVE_IF(sockets_in_use(), select_and_count_down(limit, sets, timeout));
	return NEXT(select)(limit, reading, writing, urgent, timeout);
}

EXPORT int pselect(int limit, fd_set *reading, fd_set *writing, fd_set *urgent,
		   const struct timespec *timeout, const sigset_t *signals)
{
	fd_set *sets[] = {reading, writing, urgent};

	SERVE_IF(sockets_in_use() && is_valid(timeout),
		 sockets_select(limit, sets, from_timespec(timeout), signals));
	return NEXT(pselect)(limit, reading, writing, urgent, timeout, signals);
}

EXPORT int epoll_create(int size)
{
	int fd = NEXT(epoll_create)(size);

	if (fd >= 0 && CALLED_BY_PROGRAM() && sockets_enabled())
		sockets_add_epoll(fd);
	return fd;
}

EXPORT int epoll_create1(int flags)
{
	int fd = NEXT(epoll_create1)(flags);

	if (fd >= 0 && CALLED_BY_PROGRAM() && sockets_enabled())
		sockets_add_epoll(fd);
	return fd;
}

EXPORT int epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
	SERVE_IF(is_tracked(fd), sockets_epoll_control(epoll_fd, operation, fd, event));
	return NEXT(epoll_ctl)(epoll_fd, operation, fd, event);
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int capacity, int timeout_ms)
{
	SERVE_IF(sockets_kind(fd) == FILE_EPOLL,
		 sockets_epoll_wait(fd, events, capacity, from_milliseconds(timeout_ms), NULL));
	return NEXT(epoll_wait)(fd, events, capacity, timeout_ms);
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int capacity, int timeout_ms,
		       const sigset_t *signals)
{
	SERVE_IF(sockets_kind(fd) == FILE_EPOLL,
		 sockets_epoll_wait(fd, events, capacity, from_milliseconds(timeout_ms), signals));
	return NEXT(epoll_pwait)(fd, events, capacity, timeout_ms, signals);
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int capacity,
			const struct timespec *timeout, const sigset_t *signals)
{
	SERVE_IF(sockets_kind(fd) == FILE_EPOLL && is_valid(timeout),
		 sockets_epoll_wait(fd, events, capacity, from_timespec(timeout), signals));
	return NEXT(epoll_pwait2)(fd, events, capacity, timeout, signals);
}
