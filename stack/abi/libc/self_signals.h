/* SPDX-License-Identifier: BSD-3-Clause */
/* What must leave before a signal that the program sends may stop or end it. */
#pragma once

#include <sys/types.h>

/* `process` is as for kill(). Returns what after_signal() takes, or 0. Both leave errno alone. */
int before_signal(pid_t process, int number);
/* The program has lived through the call. Returns `result`. */
long after_signal(int noted, long result);
