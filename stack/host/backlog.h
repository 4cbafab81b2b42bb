/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Frames from the port for a process whose ring is full. They wait here and not in the port's
 * queue, where they would hold up every other process's frames. Calls need the engine held.
 */
#pragma once

#include <stdbool.h>

struct frame;
struct peer;

/* Passes a frame to its owner, now or later. False if it must be dropped. */
bool backlog_forward(struct peer *peer, const struct frame *frame);
/* Drops and counts what waits for a peer that has gone. */
void backlog_clear(struct peer *peer);
