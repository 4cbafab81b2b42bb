/* SPDX-License-Identifier: BSD-3-Clause */
/* A library that reads and writes by instructions of its own, as one built on rustix does. */
#include <sys/syscall.h>

#pragma GCC visibility push(default)
long own_read(long fd, void *buffer, long length);
long own_write(long fd, const void *buffer, long length);
#pragma GCC visibility pop

static long call(long number, long fd, const void *buffer, long length)
{
#if defined(__x86_64__)
	register long fourth __asm__("r10") = 0;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(fd), "S"(buffer), "d"(length), "r"(fourth)
			 : "rcx", "r11", "memory");
	return number;
#else
	register long x8 __asm__("x8") = number;
	register long x0 __asm__("x0") = fd;
	register const void *x1 __asm__("x1") = buffer;
	register long x2 __asm__("x2") = length;

	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
	return x0;
#endif
}

long own_read(long fd, void *buffer, long length)
{
	return call(SYS_read, fd, buffer, length);
}

long own_write(long fd, const void *buffer, long length)
{
	return call(SYS_write, fd, buffer, length);
}
