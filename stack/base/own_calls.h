/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Some runtimes and libraries, such as Go's and rustix, make system calls by instructions of their
 * own, which pass no wrapper. These search the loaded code. Each reads only what is new to it, and
 * is for one caller at a time.
 */
#pragma once

#include <stdbool.h>

/* Whether any of it exits or executes so. */
bool program_has_own_exit(void);
/* Whether any of it may read a socket so. */
bool program_has_own_read(void);
/* Whether any of it sets a signal's action or a mask so. */
bool program_has_own_signal_changes(void);
/* Whether any of it both unmaps and maps memory so. */
bool program_has_own_remapping(void);
