/* SPDX-License-Identifier: BSD-3-Clause */
/* The part of syscall() that concerns descriptors, and the end of the program. */
#pragma once

/* Makes the call for the program, and returns as syscall() does. */
long program_syscall(long number, const long words[6]);
