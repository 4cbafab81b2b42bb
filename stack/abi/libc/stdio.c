/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library reads and writes these descriptors by itself, where no wrapper sees it. */
#include "stack/abi/libc/wrapper.h"

#include <stdarg.h>
#include <stdio.h>

#include "stack/abi/libc/descriptors.h"

/* What a program built with _FORTIFY_SOURCE calls. */
int __dprintf_chk(int fd, int level, const char *format, ...) PRINTF(3, 4);
int __vdprintf_chk(int fd, int level, const char *format, va_list arguments) PRINTF(3, 0);

static bool hand_over(int fd)
{
	return likely(!is_stream(fd)) || !result_of(sockets_hand_to_kernel(fd));
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
	if (unlikely(sockets_kind(fd) == FILE_FRESH))
		sockets_hand_to_kernel(fd);
	return hand_over(fd) ? NEXT(fdopen)(fd, mode) : NULL;
}

EXPORT int fclose(FILE *stream)
{
	int error = errno;

	if (sockets_in_use())
		descriptor_forget(fileno_unlocked(stream));
	errno = error;
	return NEXT(fclose)(stream);
}

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
	return hand_over(fd) ? NEXT(vdprintf)(fd, format, arguments) : -1;
}

EXPORT int __vdprintf_chk(int fd, int level, const char *format, va_list arguments)
{
	return hand_over(fd) ? NEXT(__vdprintf_chk)(fd, level, format, arguments) : -1;
}

EXPORT int dprintf(int fd, const char *format, ...)
{
	va_list arguments;
	int result;

	va_start(arguments, format);
	result = vdprintf(fd, format, arguments);
	va_end(arguments);
	return result;
}

EXPORT int __dprintf_chk(int fd, int level, const char *format, ...)
{
	va_list arguments;
	int result;

	va_start(arguments, format);
	result = __vdprintf_chk(fd, level, format, arguments);
	va_end(arguments);
	return result;
}
