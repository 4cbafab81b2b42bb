/* SPDX-License-Identifier: BSD-3-Clause */
/* syscall(), by which a program gets past the other wrappers. */
#include "stack/abi/libc/wrapper.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "stack/abi/libc/process.h"
#include "stack/abi/libc/syscall.h"
#include "stack/adapter/adapter.h"

static void before_signal(long process, long number)
{
	if (number && adapter_is_running() &&
	    (!(pid_t)process || (pid_t)process == getpid() || (pid_t)process == -getpgrp()))
		adapter_flush();
}

long program_syscall(long number, const long words[6])
{
	switch (number) {
	case SYS_exit_group:
		process_before_exit();
		break;
	case SYS_execve:
	case SYS_execveat:
		process_before_exec();
		break;
	case SYS_kill:
		before_signal(words[0], (int)words[1]);
		break;
	case SYS_tgkill:
		before_signal(words[0], (int)words[2]);
		break;
	case SYS_tkill:
		before_signal((pid_t)words[0] == gettid() ? 0 : words[0], (int)words[1]);
		break;
	default:
		break;
	}
	return NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
