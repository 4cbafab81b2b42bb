/* SPDX-License-Identifier: BSD-3-Clause */
/* A library with an exit that passes no wrapper. */
#include <sys/syscall.h>

__attribute__((visibility("default"))) void own_exit(void);

void own_exit(void)
{
#if defined(__x86_64__)
	__asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(0));
#else
	__asm__ volatile("mov x8, %0; mov x0, 0; svc 0" : : "i"(SYS_exit_group));
#endif
}
