/* SPDX-License-Identifier: BSD-3-Clause */
/* A library that asks the loader for read() and write(), in two ways that pass over a preload. */
#include <dlfcn.h>
#include <stddef.h>

#if defined(__x86_64__)
#define FIRST_VERSION "GLIBC_2.2.5"
#else
#define FIRST_VERSION "GLIBC_2.17"
#endif

typedef long transfer(int fd, void *buffer, size_t length);

#define FINDS(name, found)                                                                         \
	__attribute__((visibility("default"))) transfer name;                                      \
	long name(int fd, void *buffer, size_t length)                                             \
	{                                                                                          \
		return ((transfer *)(found))(fd, buffer, length);                                  \
	}

FINDS(next_read, dlsym(RTLD_NEXT, "read"))
FINDS(next_write, dlsym(RTLD_NEXT, "write"))
FINDS(versioned_read, dlvsym(RTLD_DEFAULT, "read", FIRST_VERSION))
FINDS(versioned_write, dlvsym(RTLD_DEFAULT, "write", FIRST_VERSION))
