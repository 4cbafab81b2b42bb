/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that wait for descriptors, or for a turn. */
#include "stack/abi/libc/wrapper.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/select.h>
#include <sys/time.h>
#include <unistd.h>

#include "stack/abi/libc/channel_waits.h"
#include "stack/adapter/waiting.h"
#include "stack/base/descriptor.h"
#include "stack/mem/guard.h"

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

/* These two give what is left of a timeout back to the kernel. */
static int to_milliseconds(uint64_t timeout_ns)
{
	return timeout_ns == NEVER ? -1 : (int)howmany(timeout_ns, MILLISECOND);
}

static const struct timespec *to_timespec(uint64_t timeout_ns, const struct timespec *given,
					  struct timespec *left)
{
	if (!is_valid(given) || timeout_ns == NEVER)
		return given;
	*left = timespec_from_ns(timeout_ns);
	return left;
}

static bool is_sound_mask(const sigset_t *signals)
{
	return !signals || is_readable(signals, sizeof(uint64_t));
}

/* The stack polls its own descriptors with an engine held. */
static int serve_entries(struct pollfd *entries, nfds_t count, uint64_t *timeout_ns,
			 const sigset_t *signals, bool by_program)
{
	bool has_channels = channels_in_use() && by_program;
	int result;

	if ((!sockets_in_use() && !has_channels) || count > SOCKETS_MAX ||
	    (by_program &&
	     (!is_writable(entries, count * sizeof(*entries)) || !is_sound_mask(signals))))
		return SOCKETS_PASS;
	result = sockets_in_use() ? sockets_poll(entries, count, *timeout_ns, signals)
				  : SOCKETS_PASS;
	return result == SOCKETS_PASS && has_channels
		       ? channels_poll(entries, count, timeout_ns, signals)
		       : result;
}

static int serve_poll(struct pollfd *entries, nfds_t count, int timeout_ms, bool by_program)
{
	uint64_t timeout_ns = from_milliseconds(timeout_ms);

	SERVE_IF(true, serve_entries(entries, count, &timeout_ns, NULL, by_program));
	return NEXT(poll)(entries, count, to_milliseconds(timeout_ns));
}

static int serve_ppoll(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		       const sigset_t *signals, bool by_program)
{
	uint64_t timeout_ns = from_timespec(timeout);
	struct timespec left;

	SERVE_IF(is_valid(timeout),
		 serve_entries(entries, count, &timeout_ns, signals, by_program));
	return NEXT(ppoll)(entries, count, to_timespec(timeout_ns, timeout, &left), signals);
}

EXPORT int poll(struct pollfd *entries, nfds_t count, int timeout_ms)
{
	return serve_poll(entries, count, timeout_ms, CALLED_BY_PROGRAM());
}

EXPORT int ppoll(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		 const sigset_t *signals)
{
	return serve_ppoll(entries, count, timeout, signals, CALLED_BY_PROGRAM());
}

EXPORT int __poll_chk(struct pollfd *entries, nfds_t count, int timeout_ms, size_t room)
{
	if (count > room / sizeof(*entries))
		__chk_fail();
	return serve_poll(entries, count, timeout_ms, CALLED_BY_PROGRAM());
}

EXPORT int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		       const sigset_t *signals, size_t room)
{
	if (count > room / sizeof(*entries))
		__chk_fail();
	return serve_ppoll(entries, count, timeout, signals, CALLED_BY_PROGRAM());
}

/* At least FD_SETSIZE. The folder lists "." and ".." first, and then each at its own number. */
static COLD int end_of_programs_descriptors(void)
{
	int error = errno;
	int folder = NEXT(open)("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int end = errno == EMFILE && folder < 0 ? INT_MAX : MAX(FD_SETSIZE, sockets_highest + 1);
	struct dirent64 entries[4];
	ssize_t length;

	lseek(folder, end + 2L, SEEK_SET);
	while ((length = getdents64(folder, entries, sizeof(entries))) > 0) {
		for (const char *at = (char *)entries; at < (char *)entries + length;) {
			const struct dirent64 *entry = (const void *)at;
			int fd = (int)strtol(entry->d_name, NULL, 10);

			if (fd != folder && !descriptor_is_private(fd))
				end = MAX(end, fd + 1);
			at += entry->d_reclen;
		}
	}
	NEXT(close)(folder);
	errno = error;
	return end;
}

/*
 * Some programs pass their limit on open files with a plain fd_set. The kernel stops at the end of
 * its table, but our descriptors make that longer, and it would then write beyond the set.
 */
static int trim_limit(int limit)
{
	int end;

	if (likely(limit <= FD_SETSIZE) || (!sockets_in_use() && descriptor_highest() < 0) ||
	    limit < getdtablesize() - 1)
		return limit;
	end = end_of_programs_descriptors();
	return MIN(limit, end);
}

static int serve_select(int limit, fd_set *sets[3], uint64_t *timeout_ns, const sigset_t *signals)
{
	size_t bytes = howmany((size_t)MAX(limit, 0), NFDBITS) * sizeof(fd_mask);
	int result;

	if ((!sockets_in_use() && !channels_in_use()) || !is_sound_mask(signals))
		return SOCKETS_PASS;
	for (int i = 0; i < 3; i++)
		if (sets[i] && !is_writable(sets[i], bytes))
			return SOCKETS_PASS;
	result =
		sockets_in_use() ? sockets_select(limit, sets, *timeout_ns, signals) : SOCKETS_PASS;
	return result == SOCKETS_PASS && channels_in_use()
		       ? channels_select(limit, sets, timeout_ns, signals)
		       : result;
}

/* Linux leaves the time that remains in the timeout. */
static int select_and_count_down(int limit, fd_set *sets[3], struct timeval *timeout)
{
	uint64_t timeout_ns = NEVER;
	uint64_t end_ns;
	int result;

	if (!timeout || timeout->tv_sec > INT32_MAX)
		return serve_select(limit, sets, &timeout_ns, NULL);
	if (timeout->tv_sec < 0 || timeout->tv_usec < 0 || timeout->tv_usec > INT32_MAX)
		return SOCKETS_PASS;
	timeout_ns = (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_usec * MICROSECOND;
	end_ns = timeout_ns ? clock_now_ns() + timeout_ns : 0;
	result = serve_select(limit, sets, &timeout_ns, NULL);
	if (end_ns) {
		uint64_t now_ns = clock_now_ns();
		struct timespec left = timespec_from_ns(end_ns - MIN(end_ns, now_ns));

		/* If the kernel is still to wait for it, it must not end early. */
		timeout->tv_sec = left.tv_sec;
		timeout->tv_usec = MIN(howmany(left.tv_nsec, 1000), 999999);
	}
	return result;
}

EXPORT int select(int limit, fd_set *reading, fd_set *writing, fd_set *urgent,
		  struct timeval *timeout)
{
	fd_set *sets[] = {reading, writing, urgent};

	limit = trim_limit(limit);
	SERVE_IF(sockets_in_use() || channels_in_use(),
		 select_and_count_down(limit, sets, timeout));
	return NEXT(select)(limit, reading, writing, urgent, timeout);
}

EXPORT int pselect(int limit, fd_set *reading, fd_set *writing, fd_set *urgent,
		   const struct timespec *timeout, const sigset_t *signals)
{
	fd_set *sets[] = {reading, writing, urgent};
	uint64_t timeout_ns = from_timespec(timeout);
	struct timespec left;

	limit = trim_limit(limit);
	SERVE_IF(is_valid(timeout), serve_select(limit, sets, &timeout_ns, signals));
	return NEXT(pselect)(limit, reading, writing, urgent,
			     to_timespec(timeout_ns, timeout, &left), signals);
}

/* Its number may have been that of a set with channels. */
static int note_new_set(int fd, bool by_program)
{
	channel_set_kind(fd, CHANNEL_NONE);
	if (fd >= 0 && by_program && sockets_enabled())
		sockets_add_epoll(fd);
	return fd;
}

EXPORT int epoll_create(int size)
{
	return note_new_set(NEXT(epoll_create)(size), CALLED_BY_PROGRAM());
}

EXPORT int epoll_create1(int flags)
{
	return note_new_set(NEXT(epoll_create1)(flags), CALLED_BY_PROGRAM());
}

EXPORT int epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
	if (channel_kind(fd) > channel_kind(epoll_fd) && operation == EPOLL_CTL_ADD &&
	    CALLED_BY_PROGRAM())
		channel_set_kind(epoll_fd, channel_kind(fd));
	SERVE_IF(is_tracked(fd) &&
			 (operation == EPOLL_CTL_DEL || is_readable(event, sizeof(*event))),
		 sockets_epoll_control(epoll_fd, operation, fd, event));
	return NEXT(epoll_ctl)(epoll_fd, operation, fd, event);
}

static int serve_epoll(int fd, struct epoll_event *events, int capacity, uint64_t *timeout_ns,
		       const sigset_t *signals)
{
	if (!is_sound_mask(signals))
		return SOCKETS_PASS;
	if (sockets_kind(fd) == FILE_EPOLL)
		return sockets_epoll_wait(fd, events, capacity, *timeout_ns, signals);
	return channels_epoll_wait(fd, events, capacity, timeout_ns, signals);
}

#define SET_CONCERNS_US(fd)                                                                        \
	(sockets_kind(fd) == FILE_EPOLL || (channel_kind(fd) && CALLED_BY_PROGRAM()))

EXPORT int epoll_wait(int fd, struct epoll_event *events, int capacity, int timeout_ms)
{
	uint64_t timeout_ns = from_milliseconds(timeout_ms);

	SERVE_IF(SET_CONCERNS_US(fd), serve_epoll(fd, events, capacity, &timeout_ns, NULL));
	return NEXT(epoll_wait)(fd, events, capacity, to_milliseconds(timeout_ns));
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int capacity, int timeout_ms,
		       const sigset_t *signals)
{
	uint64_t timeout_ns = from_milliseconds(timeout_ms);

	SERVE_IF(SET_CONCERNS_US(fd), serve_epoll(fd, events, capacity, &timeout_ns, signals));
	return NEXT(epoll_pwait)(fd, events, capacity, to_milliseconds(timeout_ns), signals);
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int capacity,
			const struct timespec *timeout, const sigset_t *signals)
{
	uint64_t timeout_ns;
	struct timespec left;

	/* Unlike the other waits, the C library's leaves it to the kernel to read the timeout. */
	if (!SET_CONCERNS_US(fd) || (timeout && !is_readable(timeout, sizeof(*timeout))))
		return NEXT(epoll_pwait2)(fd, events, capacity, timeout, signals);
	timeout_ns = from_timespec(timeout);
	SERVE_IF(is_valid(timeout), serve_epoll(fd, events, capacity, &timeout_ns, signals));
	return NEXT(epoll_pwait2)(fd, events, capacity, to_timespec(timeout_ns, timeout, &left),
				  signals);
}

/* MPI libraries yield between polls when ranks outnumber the cores. */
EXPORT int sched_yield(void)
{
	return CALLED_BY_PROGRAM() && adapter_yield() ? 0 : NEXT(sched_yield)();
}
