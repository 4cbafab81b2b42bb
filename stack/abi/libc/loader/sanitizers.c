/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * GCC's AddressSanitizer refuses to start behind a preloaded library, lest that hide a function
 * from it. Every wrapper here passes its call on, so none is hidden.
 */
#include "stack/base/compiler.h"

const char *__asan_default_options(void);

/* It is called before the sanitizer is ready. */
EXPORT __attribute__((no_sanitize("address", "thread"))) const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
