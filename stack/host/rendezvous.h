/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a process gets the directory's memory. The first one makes it and listens on a well-known
 * name. Every newcomer is given that listening socket along with the memory, so any member can
 * answer the next, and the name lasts exactly as long as the directory does.
 */
#pragma once

#include <sys/types.h>

/* The socket's name, with the user's ID. */
#define RENDEZVOUS_NAME "directory.%u"

/*
 * Returns a sealed memfd of `size` bytes, and answers newcomers from then on; or returns -errno
 * after one line with the cause and the fix. Call it from one thread, until it succeeds.
 */
int rendezvous_join(uid_t user, size_t size);
