/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A process may end from a signal handler that has interrupted the allocator, and its last flush
 * runs whole rounds. So whatever a round allocates is asked for here, and it can do without.
 */
#pragma once

#include <stdlib.h>

#include "stack/base/compiler.h"

extern THREAD_LOCAL bool allocator_is_barred;

static inline void *round_malloc(size_t size)
{
	return allocator_is_barred ? NULL : malloc(size);
}

static inline void *round_calloc(size_t count, size_t size)
{
	return allocator_is_barred ? NULL : calloc(count, size);
}
