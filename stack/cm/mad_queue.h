/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The manager's datagrams on QP1. What arrives is only queued, under a lock of its own, so the
 * manager is never entered from inside the adapter. Calls are safe from any thread.
 */
#pragma once

#include "stack/cm/message.h"

/*
 * The most datagrams that wait to be read, for the way back to their sender, and to be sent. More
 * are counted and dropped. Each has its own limit, so that a flood of one kind stops no other.
 */
#define MAD_UNREAD_MAX 16384
#define MAD_RESOLVING_MAX 4096
#define MAD_UNSENT_MAX 4096

enum delivery {
	MAD_EMPTY,
	MAD_SET_ASIDE, /* a datagram was dropped, or is held back */
	MAD_MESSAGE,
};

/* `arrived` is called after each datagram is queued, perhaps with an engine held. */
void mad_queue_start(void (*arrived)(void));

/* A datagram that finds the link full, or its next hop unknown, waits for a while. */
void mad_queue_send(const struct way *way, const uint8_t mad[MAD_LENGTH]);

/*
 * Takes the oldest datagram, and gives its message and the way back to its sender. A request is
 * held back until the next hop on that way is known.
 */
enum delivery mad_queue_receive(struct cm_message *message, struct way *way);

/* -EADDRNOTAVAIL once the way's local address is no longer ours. */
int way_to_attributes(const struct way *way, struct ibv_ah_attr *attributes);
