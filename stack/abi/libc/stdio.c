/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library reads and writes these descriptors by itself, where no wrapper sees it. */
#include "stack/abi/libc/wrapper.h"

#include <aio.h>
#include <stdarg.h>
#include <stdio.h>

#include "stack/abi/libc/descriptors.h"
#include "stack/base/descriptor.h"

/* What a program built with _FORTIFY_SOURCE calls. */
int __dprintf_chk(int fd, int level, const char *format, ...) PRINTF(3, 4);
int __vdprintf_chk(int fd, int level, const char *format, va_list arguments) PRINTF(3, 0);

static void leave_to_kernel(int fd)
{
	if (unlikely(is_stream(fd)))
		sockets_pin(fd, "stdio uses it");
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
	leave_to_kernel(fd);
	return NEXT(fdopen)(fd, mode);
}

EXPORT int fclose(FILE *stream)
{
	int error = errno;
	int fd = sockets_in_use() || descriptor_highest() >= 0 ? fileno_unlocked(stream) : -1;

	descriptor_before_close(fd, CALLED_BY_PROGRAM());
	errno = error;
	return descriptor_after_close(fd, NEXT(fclose)(stream));
}

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
	leave_to_kernel(fd);
	return NEXT(vdprintf)(fd, format, arguments);
}

EXPORT int __vdprintf_chk(int fd, int level, const char *format, va_list arguments)
{
	leave_to_kernel(fd);
	return NEXT(__vdprintf_chk)(fd, level, format, arguments);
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

static void leave_to_helper_thread(const struct aiocb *request)
{
	if (unlikely(request && is_stream(request->aio_fildes)))
		sockets_pin(request->aio_fildes, "it is used through POSIX AIO");
}

EXPORT int aio_read(struct aiocb *request)
{
	leave_to_helper_thread(request);
	return NEXT(aio_read)(request);
}

EXPORT int aio_write(struct aiocb *request)
{
	leave_to_helper_thread(request);
	return NEXT(aio_write)(request);
}

EXPORT int lio_listio(int mode, struct aiocb *const requests[], int count, struct sigevent *notice)
{
	for (int i = 0; i < count; i++)
		leave_to_helper_thread(requests[i]);
	return NEXT(lio_listio)(mode, requests, count, notice);
}

EXPORT __typeof__(aio_read64) aio_read64 __attribute__((alias("aio_read")));
EXPORT __typeof__(aio_write64) aio_write64 __attribute__((alias("aio_write")));
EXPORT __typeof__(lio_listio64) lio_listio64 __attribute__((alias("lio_listio")));
