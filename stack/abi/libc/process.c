/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that end or replace a program. exit() needs none: it runs destructors. */
#include "stack/abi/libc/wrapper.h"

#include <alloca.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/abi/libc/process.h"
#include "stack/adapter/adapter.h"
#include "stack/base/fork.h"

void process_before_exit(void)
{
	if (sockets_in_use())
		sockets_exit(false);
	adapter_flush();
}

void process_before_exec(void)
{
	if (sockets_in_use())
		sockets_flush();
	adapter_flush();
}

EXPORT void _exit(int status)
{
	process_before_exit();
	NEXT(_exit)(status);
	__builtin_unreachable();
}

EXPORT void _Exit(int status)
{
	_exit(status);
}

/* Handlers run newest first, so this follows the program's own. */
CONSTRUCTOR(RANK_ABI) static void follow_quick_exit(void)
{
	at_quick_exit(process_before_exit);
}

/* Its parent ends inside the C library. */
EXPORT int daemon(int keep_folder, int keep_stdio)
{
	process_before_exec();
	return NEXT(daemon)(keep_folder, keep_stdio);
}

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
	process_before_exec();
	return NEXT(execve)(path, arguments, environment);
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[])
{
	process_before_exec();
	return NEXT(execvpe)(file, arguments, environment);
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[])
{
	process_before_exec();
	return NEXT(fexecve)(fd, arguments, environment);
}

EXPORT int execveat(int folder, const char *path, char *const arguments[],
		    char *const environment[], int flags)
{
	process_before_exec();
	return NEXT(execveat)(folder, path, arguments, environment, flags);
}

EXPORT int execv(const char *path, char *const arguments[])
{
	return execve(path, arguments, environ);
}

EXPORT int execvp(const char *file, char *const arguments[])
{
	return execvpe(file, arguments, environ);
}

/* The list is kept on the stack, since the caller may be a child of vfork(). */
static int exec_list(__typeof__(execve) *exec, const char *name, const char *first, va_list rest,
		     bool has_environment)
{
	size_t count = 1;
	va_list counted;
	char **arguments;

	va_copy(counted, rest);
	for (const char *next = first; next; next = va_arg(counted, const char *))
		count++;
	va_end(counted);
	arguments = alloca(count * sizeof(*arguments));
	arguments[0] = (char *)first;
	for (size_t i = 1; i < count; i++)
		arguments[i] = va_arg(rest, char *);
	return exec(name, arguments, has_environment ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(function, exec, has_environment)                                                 \
	EXPORT int function(const char *name, const char *first, ...)                              \
	{                                                                                          \
		va_list rest;                                                                      \
		int result;                                                                        \
                                                                                                   \
		va_start(rest, first);                                                             \
		result = exec_list(exec, name, first, rest, has_environment);                      \
		va_end(rest);                                                                      \
		return result;                                                                     \
	}

EXEC_LIST(execl, execve, false)
EXEC_LIST(execle, execve, true)
EXEC_LIST(execlp, execvpe, false)

EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int from, int to)
{
	int error = is_tracked(from) ? sockets_hand_to_process(from) : 0;

	return error ? -error : NEXT(posix_spawn_file_actions_adddup2)(actions, from, to);
}
