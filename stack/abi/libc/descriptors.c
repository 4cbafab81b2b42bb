/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The C library's calls that copy, change and close descriptors. To the program, the stack's
 * private descriptors are not open, so one that closes everything leaves them alone.
 */
#include "stack/abi/libc/wrapper.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "drivers/ethdev/ethdev.h"
#include "stack/abi/libc/descriptors.h"
#include "stack/abi/libc/memory/pages.h"
#include "stack/abi/libc/unsharing.h"
#include "stack/abi/rdmacm/rdmacm.h"
#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/base/reactor.h"
#include "stack/base/signals.h"
#include "stack/mem/guard.h"
#include "stack/sdp/tenure.h"

#define SIGNALLED "it has O_ASYNC or an owner for signals"

/* Tells whichever room has the descriptor that it is about to be closed or replaced. */
static void descriptor_forget(int fd)
{
	if (likely(!is_tracked(fd) && !rdmacm_owns(fd)) || sockets_memory_is_borrowed())
		return;
	if (rdmacm_owns(fd))
		rdmacm_close(fd);
	if (is_tracked(fd))
		sockets_forget(fd);
}

static bool is_hidden(int fd)
{
	return unlikely(descriptor_is_private(fd)) && !sockets_memory_is_borrowed();
}

/* It may close and replace what it has opened: see uplink/module_files.h. */
static COLD bool is_dpdk(void *caller)
{
	struct dl_find_object found;

	return !_dl_find_object(caller, &found) &&
	       (strstr(found.dlfo_link_map->l_name, "/librte_") ||
		strstr(found.dlfo_link_map->l_name, ETHDEV_MODULE));
}

static COLD int close_hidden(int fd, void *caller)
{
	if (!is_dpdk(caller))
		return (int)result_of(-EBADF);
	descriptor_close(fd);
	return 0;
}

/*
 * What the control thread opens has the lowest free number for a moment. Were that closed or
 * replaced, the thread would go on to close a file of the program's.
 */
static bool pause_openings(void)
{
	return descriptor_highest() >= 0 && !signals_are_held() && !sockets_memory_is_borrowed() &&
	       reactor_pause();
}

static bool is_standard(int fd)
{
	return (unsigned int)fd <= STDERR_FILENO;
}

void descriptor_before_close(int fd, bool by_program)
{
	descriptor_forget(fd);
	if (unlikely(is_standard(fd)) && by_program && pause_openings()) {
		reactor_expect_vacancy(fd);
		reactor_resume(true);
	}
}

int descriptor_after_close(int fd, int result)
{
	if (unlikely(is_standard(fd)))
		reactor_note_vacancy(fd);
	return result;
}

EXPORT int close(int fd)
{
	if (is_hidden(fd))
		return close_hidden(fd, __builtin_return_address(0));
	descriptor_before_close(fd, CALLED_BY_PROGRAM());
	return descriptor_after_close(fd, NEXT(close)(fd));
}

static int close_all_but_ours(unsigned int first, unsigned int last, int flags)
{
	for (unsigned int fd = first; fd <= last && (int64_t)fd <= descriptor_highest(); fd++) {
		if (!descriptor_is_private((int)fd))
			continue;
		if (first < fd && NEXT(close_range)(first, fd - 1, flags))
			return -1;
		first = fd + 1;
	}
	return first <= last ? NEXT(close_range)(first, last, flags) : 0;
}

EXPORT int close_range(unsigned int first, unsigned int last, int flags)
{
	int highest =
		MAX(MAX(descriptor_highest(), rdmacm_highest()), load_relaxed(&sockets_highest));
	bool paused;
	int result;

	if (flags & ~CLOSE_RANGE_UNSHARE || first > last || highest < 0 ||
	    sockets_memory_is_borrowed())
		return NEXT(close_range)(first, last, flags);
	if (flags && !unsharing_parts_descriptors())
		flags = 0;
	for (unsigned int fd = first; fd <= MIN(last, (unsigned int)highest); fd++)
		descriptor_forget((int)fd);
	paused = pause_openings();
	result = close_all_but_ours(first, last, flags);
	for (unsigned int fd = first; paused && fd <= MIN(last, STDERR_FILENO); fd++) {
		reactor_expect_vacancy((int)fd);
		reactor_note_vacancy((int)fd);
	}
	reactor_resume(paused);
	return result;
}

EXPORT void closefrom(int first)
{
	/* The C library's has another way, for a kernel without that call. */
	if (close_range((unsigned int)MAX(first, 0), UINT_MAX, 0))
		NEXT(closefrom)(first);
}

static int copied(int from, int to)
{
	if (unlikely(is_tracked(from)) && to >= 0)
		sockets_copied(from, to);
	return to;
}

EXPORT int dup(int fd)
{
	return copied(fd, NEXT(dup)(fd));
}

EXPORT int pidfd_getfd(int process, int theirs, unsigned int flags)
{
	int fd = (int)NEXT(syscall)(SYS_pidfd_getfd, process, theirs, flags);

	if (fd >= 0 && sockets_enabled())
		sockets_adopt(fd);
	return fd;
}

static int copy_onto(int from, int to, int flags)
{
	int error = errno;
	bool paused;
	int result;

	if (unlikely(is_tracked(to) || rdmacm_owns(to)) && NEXT(fcntl)(from, F_GETFD) >= 0)
		descriptor_forget(to);
	paused = pause_openings();
	/* To replace an open file may take long, and none of ours can take its number. */
	if (paused && NEXT(fcntl)(to, F_GETFD) >= 0) {
		reactor_resume(true);
		paused = false;
	}
	errno = error;
	if (is_hidden(to)) {
		log_error("descriptor %d is in use by the adapter: have the program pick another",
			  to);
		result = (int)result_of(-EBUSY);
	} else {
		result = flags ? NEXT(dup3)(from, to, flags) : NEXT(dup2)(from, to);
	}
	reactor_resume(paused);
	return copied(from, result);
}

EXPORT int dup2(int from, int to)
{
	return from == to ? NEXT(dup2)(from, to) : copy_onto(from, to, 0);
}

EXPORT int dup3(int from, int to, int flags)
{
	if (from == to || flags & ~O_CLOEXEC ||
	    (is_hidden(to) && is_dpdk(__builtin_return_address(0))))
		return NEXT(dup3)(from, to, flags);
	return copy_onto(from, to, flags);
}

EXPORT int prlimit(pid_t process, enum __rlimit_resource resource, const struct rlimit *limit,
		   struct rlimit *before)
{
	rlim_t most;

	if (limit && sockets_enabled() && (!process || process == getpid()) &&
	    guarded_copy(&most, &limit->rlim_cur, sizeof(most)))
		sockets_expect_limit(resource, most);
	return NEXT(prlimit)(process, resource, limit, before);
}

/* A sanitizer calls it before instrumented code can run. */
#if !SANITIZED
EXPORT int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
	return prlimit(0, resource, limit, NULL);
}
#endif

EXPORT int prlimit64(pid_t process, enum __rlimit_resource resource, const struct rlimit64 *limit,
		     struct rlimit64 *before)
{
	return prlimit(process, resource, (const void *)limit, (void *)before);
}

EXPORT int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit)
{
	return prlimit64(0, resource, limit, NULL);
}

static bool is_about_locks(int command)
{
	return command == F_SETLK || command == F_SETLKW || command == F_GETLK ||
	       command == F_OFD_SETLK || command == F_OFD_SETLKW || command == F_OFD_GETLK;
}

/* The C library's own goes past fcntl(). */
EXPORT int lockf(int fd, int command, off_t length)
{
	if (!is_stream(fd))
		return NEXT(lockf)(fd, command, length);
	sockets_expect_lock(fd);
	return NEXT(lockf)(fd, command, MIN(length ?: TENURE_LOCKS_FROM, TENURE_LOCKS_FROM));
}
ALSO_NAMED(lockf64, lockf);

/* Like the C library, these two take a pointer's worth of argument whether or not there is one. */
EXPORT int fcntl(int fd, int command, ...)
{
	va_list arguments;
	void *argument;
	int result;

	va_start(arguments, command);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (unlikely(is_stream(fd)) && (command == F_SETOWN || command == F_SETOWN_EX ||
					(command == F_SETFL && (intptr_t)argument & O_ASYNC)))
		sockets_pin(fd, SIGNALLED);
	SERVE_IF(is_about_locks(command) && is_stream(fd), sockets_lock(fd, command, argument));
	result = NEXT(fcntl)(fd, command, argument);
	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? copied(fd, result) : result;
}
ALSO_NAMED(fcntl64, fcntl);

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (unlikely(request == UFFDIO_API))
		pages_expect_userfaultfd();
	if (unlikely(is_stream(fd)) &&
	    (request == FIOASYNC || request == FIOSETOWN || request == SIOCSPGRP) &&
	    is_readable(argument, sizeof(int)) && *(int *)argument)
		sockets_pin(fd, SIGNALLED);
	SERVE_IF(is_stream(fd), sockets_ioctl(fd, request, argument));
	return NEXT(ioctl)(fd, request, argument);
}
