/* SPDX-License-Identifier: BSD-3-Clause */
/* Some runtimes, such as Go's, exit and exec by instructions of their own, which pass no wrapper.
 */
#pragma once

#include <stdbool.h>

/* Whether any loaded code makes such a call. It reads what is new, for one caller at a time. */
bool program_has_own_exit(void);
