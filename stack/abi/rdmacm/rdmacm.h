/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The kernel's rdma_cm device, served inside the process for the stock librdmacm. These are the
 * calls by which the C library's wrappers reach it. They are safe from any thread.
 *
 * A descriptor is an eventfd that is readable while an event waits, so poll(), epoll and fcntl()
 * need no wrapper. fstat() must report it as a character device.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

bool rdmacm_is_path(const char *path);

/* Takes the flags of open(). Returns a descriptor, or -errno. */
int rdmacm_open(int flags);

/* Takes no lock and makes no system call. */
bool rdmacm_owns(int fd);

/* Serves one command. Returns `length`, or -errno. It may block, and be cancelled meanwhile. */
ssize_t rdmacm_write(int fd, const void *command, size_t length);

/* Call it just before the descriptor is closed or replaced, which is left to the caller. */
void rdmacm_close(int fd);

/* The highest descriptor that it has ever owned, or -1. Takes no lock. */
int rdmacm_highest(void);
