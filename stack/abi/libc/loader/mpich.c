/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * MPICH 4.0 takes the start of UCX's cached region for that of a window, so with UCX 1.13 a put
 * lands at the wrong place, on any transport. Other programs need that cache for their speed, so
 * this one variable is set here, where MPICH can be seen, and not by `uroce run`.
 */
#include <stdlib.h>
#include <string.h>

#include "stack/base/compiler.h"
#include "stack/base/fork.h"

extern const char MPII_Version_string[] __attribute__((weak));

CONSTRUCTOR(RANK_ABI) static void keep_windows_exact(void)
{
	if (MPII_Version_string && !strncmp(MPII_Version_string, "4.0", 3))
		setenv("UCX_RCACHE_ENABLE", "n", 0);
}
