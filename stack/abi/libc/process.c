/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that start, end or replace a program. exit() needs none: it runs
 * destructors. */
#include "stack/abi/libc/wrapper.h"

#include <alloca.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "stack/abi/libc/process.h"
#include "stack/adapter/adapter.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/mem/fatal_signals.h"
#include "stack/mem/fault_handler.h"

void process_before_exit(void)
{
	if (sockets_in_use())
		sockets_exit(false);
	adapter_flush();
}

void process_before_exec(void)
{
	if (sockets_in_use())
		sockets_pause(true);
	adapter_flush();
	fault_handler_before_exec();
}

long process_goes_on(long result)
{
	fault_handler_after_exec();
	if (sockets_in_use())
		sockets_resume();
	return result;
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
	sockets_before_spawn(true);
	return (int)process_goes_on(NEXT(daemon)(keep_folder, keep_stdio));
}

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
	process_before_exec();
	return (int)process_goes_on(NEXT(execve)(path, arguments, environment));
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[])
{
	process_before_exec();
	return (int)process_goes_on(NEXT(execvpe)(file, arguments, environment));
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[])
{
	process_before_exec();
	return (int)process_goes_on(NEXT(fexecve)(fd, arguments, environment));
}

EXPORT int execveat(int folder, const char *path, char *const arguments[],
		    char *const environment[], int flags)
{
	process_before_exec();
	return (int)process_goes_on(NEXT(execveat)(folder, path, arguments, environment, flags));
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

/* The children of the next four run no wrapper before they execute. */
static void before_spawn(void)
{
	sockets_before_spawn(false);
	fault_mask_restore();
}

EXPORT int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
		       const posix_spawnattr_t *attributes, char *const arguments[],
		       char *const environment[])
{
	before_spawn();
	return NEXT(posix_spawn)(child, path, actions, attributes, arguments, environment);
}

EXPORT int posix_spawnp(pid_t *child, const char *file, const posix_spawn_file_actions_t *actions,
			const posix_spawnattr_t *attributes, char *const arguments[],
			char *const environment[])
{
	before_spawn();
	return NEXT(posix_spawnp)(child, file, actions, attributes, arguments, environment);
}

EXPORT int system(const char *command)
{
	before_spawn();
	return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
	before_spawn();
	return NEXT(popen)(command, mode);
}

EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int from, int to)
{
	if (is_tracked(from))
		sockets_promise(from);
	return NEXT(posix_spawn_file_actions_adddup2)(actions, from, to);
}

/* With CLONE_VFORK the parent may stay in the call for long, and its peers must be answered. */
struct stilling process_before_bare_fork(uint64_t flags)
{
	sockets_before_going_unseen();
	if (descriptor_highest() < 0 || flags & CLONE_VFORK)
		return (struct stilling){0};
	return adapter_still_threads();
}

/* Our descriptors would keep the parent's port and connections alive after it has ended. */
long process_forked_bare(struct stilling stilling, long result)
{
	if (!result) {
		descriptors_disown();
		fatal_signals_stop();
	}
	adapter_free_threads(stilling);
	return result;
}

/* The next two run no handlers of pthread_atfork(). */
EXPORT pid_t _Fork(void)
{
	struct stilling stilling = process_before_bare_fork(0);

	return (pid_t)process_forked_bare(stilling, NEXT(_Fork)());
}

struct clone_start {
	int (*run)(void *argument);
	void *argument;
	struct stilling stilling;
};

static int enter_clone(void *argument)
{
	const struct clone_start *start = argument;

	process_forked_bare(start->stilling, 0);
	return start->run(start->argument);
}

/* Like the C library, these two take their further arguments whether or not there are any. */
EXPORT int clone(int (*run)(void *argument), void *stack, int flags, void *argument, ...)
{
	struct clone_start start;
	va_list rest;
	void *words[3];

	va_start(rest, argument);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = va_arg(rest, void *);
	va_end(rest);
	if (!run || flags & (CLONE_VM | CLONE_FILES))
		return NEXT(clone)(run, stack, flags, argument, words[0], words[1], words[2]);
	start = (struct clone_start){run, argument, process_before_bare_fork((uint64_t)flags)};
	return (int)process_forked_bare(
		start.stilling,
		NEXT(clone)(enter_clone, stack, flags, &start, words[0], words[1], words[2]));
}

EXPORT int prctl(int option, ...)
{
	unsigned long words[4];
	va_list rest;

	va_start(rest, option);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = va_arg(rest, unsigned long);
	va_end(rest);
	if (option == PR_SET_SECCOMP && (words[0] == SECCOMP_MODE_STRICT || words[1]))
		sockets_withdraw();
	return NEXT(prctl)(option, words[0], words[1], words[2], words[3]);
}
