/* SPDX-License-Identifier: BSD-3-Clause */
/* What must leave before a signal that the program sends may stop or end it. */
#pragma once

#include <sys/types.h>

/* `process` is as for kill(). It leaves errno alone. */
void before_signal(pid_t process, int number);
