/* SPDX-License-Identifier: BSD-3-Clause */
/* What every wrapper of a descriptor call needs. It is included first. */
#pragma once

/* These would turn the names that are defined here into others. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
/* A NULL is the kernel's to refuse, so the compiler must not be told that none can come. */
#define __nonnull(parameters)

#include "stack/abi/sockets/sockets.h"
#include "stack/base/next.h"

#define ALSO_NAMED(name, function)                                                                 \
	EXPORT __typeof__(function) name __attribute__((alias(#function)))

/* The C library's way to report an error. */
static inline ssize_t result_of(ssize_t value_or_error)
{
	if (value_or_error >= 0)
		return value_or_error;
	errno = (int)-value_or_error;
	return -1;
}

/* If the condition holds, returns what `call` gives, unless it passes the call to the kernel. */
#define SERVE_IF(condition, call)                                                                  \
	do {                                                                                       \
		if (unlikely(condition)) {                                                         \
			__auto_type served = (call);                                               \
                                                                                                   \
			if (served != SOCKETS_PASS)                                                \
				return (__typeof__(served))result_of(served);                      \
		}                                                                                  \
	} while (0)

static inline bool is_stream(int fd)
{
	return sockets_kind(fd) == FILE_STREAM;
}

static inline bool is_tracked(int fd)
{
	return sockets_kind(fd) != FILE_NONE;
}

/* The linker marks the start of this library, and a place past the end of its code. */
extern const char library_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char library_end[] __asm__("_DYNAMIC") __attribute__((visibility("hidden")));

/* Whether the wrapper's caller is the program, and not the stack on one of the program's threads.
 */
#define CALLED_BY_PROGRAM()                                                                        \
	((uintptr_t)__builtin_return_address(0) - (uintptr_t)library_start >=                      \
	 (uintptr_t)library_end - (uintptr_t)library_start)

/* Ends a program whose buffer is too small, as _FORTIFY_SOURCE has asked. */
_Noreturn void __chk_fail(void);
