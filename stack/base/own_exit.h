/* SPDX-License-Identifier: BSD-3-Clause */
/* Some runtimes, such as Go's, exit and exec by instructions of their own, which pass no wrapper.
 */
#pragma once

#include <stdbool.h>

/* Whether the executable's code makes such a system call. It reads all of that code. */
bool program_has_own_exit(void);
