/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that install signal handlers, and that end or replace a program. */
#include "stack/abi/libc/wrapper.h"

#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *previous)
{
	SERVE_IF(sockets_enabled(), sockets_sigaction(number, action, previous));
	return NEXT(sigaction)(number, action, previous);
}

/* The C library chooses the flags, and the handler is then installed again through us. */
static sighandler_t install(sighandler_t (*function)(int, sighandler_t), int number,
			    sighandler_t handler)
{
	struct sigaction previous;
	struct sigaction action;

	if (!sockets_enabled() || sigaction(number, NULL, &previous))
		return function(number, handler);
	if (function(number, handler) == SIG_ERR)
		return SIG_ERR;
	NEXT(sigaction)(number, NULL, &action);
	sigaction(number, &action, NULL);
	return previous.sa_handler;
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	return install(NEXT(signal), number, handler);
}

/* What signal() means to a program built for strict ISO C. */
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler)
{
	return install(NEXT(__sysv_signal), number, handler);
}

/* exit() needs no wrapper, since it runs destructors. */
EXPORT void _exit(int status)
{
	if (sockets_in_use())
		sockets_exit(false);
	NEXT(_exit)(status);
	__builtin_unreachable();
}

EXPORT void _Exit(int status)
{
	_exit(status);
}

static void flush(void)
{
	if (sockets_in_use())
		sockets_flush();
}

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
	flush();
	return NEXT(execve)(path, arguments, environment);
}

EXPORT int execv(const char *path, char *const arguments[])
{
	flush();
	return NEXT(execv)(path, arguments);
}

EXPORT int execvp(const char *file, char *const arguments[])
{
	flush();
	return NEXT(execvp)(file, arguments);
}

EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int from, int to)
{
	int error = is_tracked(from) ? sockets_hand_to_process(from) : 0;

	return error ? -error : NEXT(posix_spawn_file_actions_adddup2)(actions, from, to);
}
