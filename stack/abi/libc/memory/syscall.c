/* SPDX-License-Identifier: BSD-3-Clause */
/* syscall(), by which allocators and runtimes make the calls that this folder wraps. */
#include "stack/abi/libc/wrapper.h"

#include <stdarg.h>
#include <sys/syscall.h>

#include "stack/abi/libc/memory/pages.h"
#include "stack/abi/libc/memory/signals.h"
#include "stack/abi/libc/syscall.h"
#include "stack/base/last_thread.h"
#include "stack/mem/fault_mask.h"

/* Like the C library's, it reads six arguments however many there are. */
EXPORT UNINSTRUMENTED long syscall(long number, ...)
{
	long words[6];
	va_list arguments;

	va_start(arguments, number);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = va_arg(arguments, long);
	va_end(arguments);
	if (number == SYS_rt_sigprocmask)
		fault_mask_restore();
	else if (number == SYS_exit)
		last_thread_note_bare_exit((int)words[0]);
	else if (number == SYS_userfaultfd && CALLED_BY_PROGRAM())
		pages_expect_userfaultfd();
	else if (number == SYS_rt_sigaction && words[3] == sizeof(uint64_t))
		return sigaction_syscall((int)words[0], (void *)words[1], (void *)words[2]);
	else if (is_unmapping_syscall(number) && backing_any())
		return unmapping_syscall(number, words);
	else if (is_cutting_syscall(number) && backing_any())
		return cutting_syscall(number, words);
	if (CALLED_BY_PROGRAM())
		return program_syscall(number, words);
	return NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
