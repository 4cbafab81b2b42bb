/* SPDX-License-Identifier: BSD-3-Clause */
/* When a stream moves to SDP, and when it must be back on TCP. Every call needs the hub's lock. */
#pragma once

#include "stack/abi/sockets/file.h"

void socket_init(struct socket *socket);

/* Does what `needs` asks for, but for NEED_SERVICE. It may wait, and leave it barred. */
void socket_engage(struct socket *socket);
/* Counts a call that moved that many bytes over TCP. Needs no lock. */
void socket_count(struct socket *socket, size_t bytes);
void socket_seek(struct socket *socket, enum detour_haste haste);
/* Returns false, and forgets `fd`, if that was closed unseen. */
bool socket_check(struct socket *socket, int fd);

/* Starts the way back to TCP. */
void socket_evict(struct socket *socket, enum departure departure, const char *reason);
/* Also waits until the kernel has all of the stream, whichever process had moved it. */
void socket_settle(struct socket *socket, const char *reason);
/* The same; and a client that holds its first bytes back for SDP need wait no longer. */
void socket_decline(struct socket *socket, const char *reason);
/* With --sdp=only, gives the peer a moment to read what it would otherwise get by TCP. */
void socket_linger(struct socket *socket);
/* After its last descriptor, which is still open: waits until only the kernel has the stream. */
void socket_see_off(struct socket *socket, int fd);
/* The file has just lost that descriptor. */
void socket_lose_descriptor(struct socket *socket, int fd, bool still_open);
/* Counts it, if it is being closed without ever having met its peer. */
void socket_conclude(struct socket *socket);

void socket_restore_hop_limit(struct socket *socket);

/* Says that other processes may hold it from now on. */
void socket_share(struct socket *socket);
/* Waits until no other process has it moved, and keeps them from moving it. */
void socket_join(struct socket *socket);

/* For a call that does not block, on a barred stream. Returns false if it must give EAGAIN. */
bool socket_await_owner(struct socket *socket, enum direction direction);

/* Whether the kernel's own packets pass through a port that the adapter owns. Needs no lock. */
bool tcp_needs_port(void);

/* No stream starts to move while this is above 0. */
extern unsigned int moving_paused;
/* In a forked child. */
void moving_forget(void);
