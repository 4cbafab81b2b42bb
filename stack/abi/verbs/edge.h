/* SPDX-License-Identifier: BSD-3-Clause */
/* Inside, an error is -errno. These turn one into each of the forms that libibverbs uses. */
#pragma once

#include <errno.h>

#include "stack/base/log.h"

/* 0, or the positive errno. Callers also use perror(), so errno is set as well. */
static inline int as_errno(int result)
{
	if (unlikely(result))
		errno = -result;
	return -result;
}

/* 0, or -1 with errno set. */
static inline int as_minus_one(int result)
{
	return as_errno(result) ? -1 : 0;
}

/* NULL with errno set. */
static inline void *as_null(int error)
{
	errno = -error;
	return NULL;
}
