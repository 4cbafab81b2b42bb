/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A process ends with status 0 when its last thread does, as after pthread_exit() in main(). The C
 * library counts our threads too, so once only those are left, we make its call of exit() for it.
 */
#pragma once

#include <stdbool.h>

/* After the start of each thread of ours, and before its end. */
void last_thread_note_start(void);
void last_thread_note_end(void);
/* After DPDK has started its control threads, which exist only for the port. */
void last_thread_note_dpdk(void);

/* Whether the caller is known to be the program's only thread. */
bool last_thread_is_caller(void);

/* The caller is about to make the system call exit(), which runs no destructor. */
void last_thread_note_bare_exit(int status);
