/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending and receiving: blocking, timeouts, flags and signals, around a connection's calls. */
#pragma once

#include "stack/abi/sockets/file.h"

/* Each is a whole call, with the flags of send() or recv() and the results of sockets.h. */
ssize_t transfer_send(int fd, struct mover *mover, int flags);
ssize_t transfer_receive(int fd, struct mover *mover, int flags);

/* The most bytes that Linux moves in one call. */
#define TRANSFER_MAX 0x7ffff000
