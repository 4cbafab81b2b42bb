/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The kernel sockets behind the queues of af_packet and af_xdp. DPDK does not tell of them, but an
 * engine needs them to sleep on, so they are found as the descriptors that a call added.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "stack/net/roce_filter.h"

/* This process's first socket of that family above descriptor `after`, or -1. */
int sockets_next(int family, int after);

/* Notes the application's own sockets of this family, before the driver makes any. */
void sockets_begin(int family);

/* Takes the new ones, in order, as the next queues'. No exec passes them on. */
void sockets_collect(void);

/* The driver has closed them. */
void sockets_forget(void);

/* -1 when the queue has none. */
int sockets_of_queue(unsigned int queue);

/* Whether an administrator has made the interface promiscuous. */
bool sockets_are_promiscuous(const char *interface);

/*
 * Runs `start` with the first packet socket out of the driver's reach. A starting port sets its
 * MAC again through that socket, and the kernel would answer by forgetting all its neighbours.
 */
int sockets_withhold(int (*start)(void));

/* Make packet sockets take only RoCE, and only that for some blocks. They return 0 or -errno. */
int sockets_tune(void);
int sockets_keep_to(const struct block_set *blocks);

/* An interface that goes down leaves an error on them, which would wake every poll. */
void sockets_clear_errors(void);

/* Frames lost to a full packet ring since the last call. */
uint64_t sockets_take_missed(void);
