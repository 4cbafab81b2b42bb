/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The kernel's TCP sockets, for lifelines. Each descriptor is private and never blocks. Calls give
 * -errno on failure.
 */
#pragma once

#include "stack/cm/message.h"

enum tcp_news {
	TCP_NEWS_NONE,
	TCP_NEWS_CLOSED,
	/* The side that accepts says these, as one byte each. */
	TCP_NEWS_CONFIRMED, /* an MRA or a REP has named this very connection */
	TCP_NEWS_VOID,	    /* the close that follows is no death; or the handshake failed */
};

/* These three return a descriptor. The first two give the port that the kernel chose for it. */
int tcp_listen(const union ibv_gid *address, uint16_t *port);
int tcp_dial(const struct way *way, uint16_t remote_port, uint16_t *local_port);
int tcp_accept(int listener, union ibv_gid *remote, uint16_t *remote_port);

enum tcp_news tcp_read_news(int fd);
void tcp_tell(int fd, enum tcp_news news);
