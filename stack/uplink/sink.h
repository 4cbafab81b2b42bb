/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The sink: sockets on RoCE's UDP port that discard what comes. On an interface that we share with
 * the kernel, that then sends no "port unreachable", and no other user can read its copy of a
 * frame. From one thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/*
 * Binds the port, where it is not ours yet. Every process that could hold the interface does, so
 * that there is no gap between one holder and the next.
 */
void sink_open(void);
bool sink_is_ours(void);

/*
 * Like sink_open(), for a driver that leaves the kernel a copy of each frame. Returns 0 if no other
 * user gets that, or -errno after one line with the cause and the fix.
 */
int sink_secure(void);

/* Returns a user who has the port, other than root and our own; or 0. */
uid_t sink_find_stranger(void);
