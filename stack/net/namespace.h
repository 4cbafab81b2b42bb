/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The adapter stays in the network namespace in which it started, though the program's threads may
 * move on. A socket belongs to its maker's, so after a move a thread of ours makes them all.
 */
#pragma once

/* Like socket(2), from any thread and under any lock. Returns a private descriptor, or -errno. */
int namespace_socket(int family, int type, int protocol);

/* The adapter runs, and the caller may be about to leave its namespace. */
void namespace_expect_move(void);
