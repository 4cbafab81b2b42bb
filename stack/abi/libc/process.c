/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that end or replace a program. */
#include "stack/abi/libc/wrapper.h"

#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"

/* exit() needs no wrapper, since it runs destructors. */
EXPORT void _exit(int status)
{
	if (sockets_in_use())
		sockets_exit(false);
	adapter_flush();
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
	adapter_flush();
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
