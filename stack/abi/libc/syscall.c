/* SPDX-License-Identifier: BSD-3-Clause */
/* syscall(), by which a program gets past the other wrappers. */
#include "stack/abi/libc/wrapper.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "stack/abi/libc/process.h"
#include "stack/adapter/adapter.h"

static void before_signal(long process, long number)
{
	if (number && adapter_is_running() &&
	    (!(pid_t)process || (pid_t)process == getpid() || (pid_t)process == -getpgrp()))
		adapter_flush();
}

/* Like the C library's, it takes six arguments whether or not they were given. */
static long enter(long number, long a, long b, long c, long d, long e, long f)
{
	switch (CALLED_BY_PROGRAM() ? number : -1) {
	case SYS_exit_group:
		process_before_exit();
		break;
	case SYS_execve:
	case SYS_execveat:
		process_before_exec();
		break;
	case SYS_kill:
		before_signal(a, (int)b);
		break;
	case SYS_tgkill:
		before_signal(a, (int)c);
		break;
	case SYS_tkill:
		before_signal((pid_t)a == gettid() ? 0 : a, (int)b);
		break;
	default:
		break;
	}
	return NEXT(syscall)(number, a, b, c, d, e, f);
}

EXPORT __typeof__(enter) wrapped_syscall __asm__("syscall") __attribute__((alias("enter")));
