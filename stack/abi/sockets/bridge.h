/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A stream's queue pair lives in one process, and only wrapped calls reach it. For anybody else, a
 * forked child or stdio, that process relays between the stream and one end of a Unix socket pair.
 * The other end takes the place of the stream's descriptors wherever they are, so from then on the
 * kernel does the sharing and the counting of references.
 */
#pragma once

#include "stack/abi/sockets/file.h"

/* Bridges a FILE_STREAM. Returns 0 or -errno. */
int bridge_open(struct socket *socket);

/* The program's end of a socket that bridge_open() has bridged, for another process. */
int bridge_share(struct socket *socket);

/* Bridges a connection that has no socket, and sends the program's end with that message. */
void bridge_send(struct connection *connection, int channel, const void *message, size_t length);

/* Puts copies of a bridge's end behind the socket's descriptors. */
void bridge_take_over(struct socket *socket, int end);

/* The socket is gone. Its bridge, if it has one, lasts while any process has the end. */
void bridge_disown(struct socket *socket);

/* At exit: closes those that no other process can have. */
void bridges_finish(void);
bool bridges_remain(void);

void bridges_after_fork(bool in_child);
