/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A listening socket takes both SDP and TCP connections, and a fork may share it.
 *
 * A process is engaged from when it first waits on the socket or accepts from it. Each engaged
 * process claims the SDP service for itself, and requests are spread among them. A connection
 * cannot move, so one that its process does not come for is bridged and put in a queue that all of
 * them read. A process that only listened gives up its claim once another has made one.
 */
#pragma once

#include "stack/abi/sockets/file.h"

/* Returns 0, or -errno if TCP connections cannot be watched for now. */
int listening_engage(struct socket *socket);
unsigned int listening_events(struct socket *socket);
bool listening_is_claimed(const struct socket *socket);

/* A connection has joined the backlog, or a child may have become engaged. */
void listening_changed(struct socket *socket);

/* Its last descriptor is closed. The claim lasts while a child may yet come to make its own. */
void listening_closed(struct socket *socket);

/* Does nothing to a socket that does not listen. */
void listening_stop(struct socket *socket);

void listening_before_fork(void);
void listening_after_fork(bool in_child);
