/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls by which a program may stop or end itself with a signal. */
#include "stack/abi/libc/wrapper.h"

#include "stack/abi/libc/self_signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"

#define SELF 0

/* Its parameters include `number`. */
#define SENDS_TO(process, name, parameters, ...)                                                   \
	EXPORT int name parameters                                                                 \
	{                                                                                          \
		before_signal(process, number);                                                    \
		return NEXT(name)(__VA_ARGS__);                                                    \
	}

#define ABORTS(name, parameters, ...)                                                              \
	_Noreturn void name parameters;                                                            \
	EXPORT void name parameters                                                                \
	{                                                                                          \
		adapter_flush();                                                                   \
		NEXT(name)(__VA_ARGS__);                                                           \
		__builtin_unreachable();                                                           \
	}

static bool stops_or_ends_by_default(int number)
{
	return number && number != SIGCHLD && number != SIGCONT && number != SIGURG &&
	       number != SIGWINCH;
}

/* A signal that has a handler costs nothing more than the look: the handler's own end is seen. */
void before_signal(pid_t process, int number)
{
	int saved_errno = errno;
	struct sigaction action;

	if (adapter_is_running() && stops_or_ends_by_default(number) &&
	    (process == SELF || process == getpid() || process == -getpgrp()) &&
	    !sigaction(number, NULL, &action) && action.sa_handler == SIG_DFL)
		adapter_flush_and_go_on();
	errno = saved_errno;
}

SENDS_TO(SELF, raise, (int number), number)
SENDS_TO(SELF, gsignal, (int number), number)
SENDS_TO(SELF, pthread_kill, (pthread_t thread, int number), thread, number)
SENDS_TO(SELF, pthread_sigqueue, (pthread_t thread, int number, union sigval value), thread, number,
	 value)
SENDS_TO(process, kill, (pid_t process, int number), process, number)
SENDS_TO(process, tgkill, (pid_t process, pid_t thread, int number), process, thread, number)
SENDS_TO(process, sigqueue, (pid_t process, int number, union sigval value), process, number, value)
SENDS_TO(group < 0 ? -1 : -group, killpg, (pid_t group, int number), group, number)

ABORTS(abort, (void))
ABORTS(__assert_fail, (const char *claim, const char *file, unsigned int line, const char *caller),
       claim, file, line, caller)
ABORTS(__assert_perror_fail, (int error, const char *file, unsigned int line, const char *caller),
       error, file, line, caller)
