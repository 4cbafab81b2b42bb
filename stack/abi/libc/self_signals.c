/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls by which a program may stop or end itself with a signal. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/base/next.h"

static bool stops_or_ends_by_default(int number)
{
	return number && number != SIGCHLD && number != SIGCONT && number != SIGURG &&
	       number != SIGWINCH;
}

/* A signal that has a handler costs nothing more than the look: the handler's own end is seen. */
static void flush_before(int number)
{
	int saved_errno = errno;
	struct sigaction action;

	if (adapter_is_running() && stops_or_ends_by_default(number) &&
	    !sigaction(number, NULL, &action) && action.sa_handler == SIG_DFL)
		adapter_flush();
	errno = saved_errno;
}

EXPORT int raise(int number)
{
	flush_before(number);
	return NEXT(raise)(number);
}

EXPORT int kill(pid_t process, int number)
{
	if (adapter_is_running() && (!process || process == getpid() || process == -getpgrp()))
		flush_before(number);
	return NEXT(kill)(process, number);
}

EXPORT void abort(void)
{
	adapter_flush();
	NEXT(abort)();
	__builtin_unreachable();
}
