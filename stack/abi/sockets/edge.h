/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Watches on private descriptors that are served on the control thread with the hub's lock held,
 * once for each change. So unlike the reactor's, they can be ended by whoever holds that lock.
 */
#pragma once

#include <stdint.h>

struct edge {
	int fd;
	void (*changed)(struct edge *edge, uint32_t events);
};

/* `events` are epoll's. Returns 0 or -errno. */
int edge_watch(struct edge *edge, uint32_t events);

/* Ends the watch, if there is one, and closes the descriptor, unless it is negative. */
void edge_close(struct edge *edge);

/* In a forked child. */
void edges_forget(void);
