/* SPDX-License-Identifier: BSD-3-Clause */
/* A pcapng file that any number of processes and threads append to. */
#pragma once

#include "stack/base/link.h"

/* What the longest frame takes in the file. */
#define CAPTURE_BLOCK_MAX (FRAME_MAX + 64)

/* Returns a private descriptor, or -errno after one line with the cause and the fix. */
int capture_open(const char *path);

/* Appends one Ethernet frame. Returns whether it was written whole. */
bool capture_write(int fd, const uint8_t *frame, uint32_t length, bool outgoing, uint64_t time_ns);
