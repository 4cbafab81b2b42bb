/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A lock that wrappers of munmap() and the like may take: inside an allocator, or in a signal
 * handler. So its holder allocates nothing, and fork() does not wait for it; a child resets it.
 */
#pragma once

#include <pthread.h>

#include "stack/base/compiler.h"

/* `inside` is thread-local. Returns false to a signal handler that has interrupted the holder. */
static inline bool inner_lock(pthread_mutex_t *mutex, volatile bool *inside)
{
	if (*inside)
		return false;
	*inside = true;
	pthread_mutex_lock(mutex);
	return true;
}

static inline void inner_unlock(pthread_mutex_t *mutex, volatile bool *inside)
{
	pthread_mutex_unlock(mutex);
	*inside = false;
}
