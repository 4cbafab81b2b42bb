/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How processes share a port. Whoever listens on the port's name holds it. A borrower connects,
 * says hello and is sent a welcome, again whenever that changes. From then on the borrower sends
 * messages that their lengths tell apart: the home QPN of each of its engines, hops (struct hop)
 * for the holder to solicit, and one byte with the descriptor of its farewells. Each side watches
 * for the other's end.
 */
#pragma once

#include <stdio.h>

#include "drivers/ethdev/ethdev.h"
#include "stack/engine/links.h"
#include "stack/ipc/socket.h"
#include "stack/net/follow.h"
#include "stack/uplink/access.h"

/* `uroce serve` listens here too, for programs that name no port. */
#define SERVED_NAME "uplink/served"

struct port_name {
	char text[32];
};

enum served_flags {
	SERVED = 1 << 0,
	SERVED_WITH_SUCCESSOR = 1 << 1, /* when this holder ends, another is ready to serve */
};

/* A user who is not trusted is sent the hello alone. */
struct welcome {
	struct hello hello;
	struct attachment attachment;
	uint32_t served;      /* enum served_flags */
	struct access access; /* when it is served */
	uint32_t queue_count;
	uint32_t home_qpns[ETHDEV_QUEUES_MAX]; /* of the engines that have a queue */
};

struct engines {
	struct engine *const *each;
	unsigned int count;
};

#define DOOR_PREFIX "uplink/udp"

/*
 * The UDP link has no holder. One of the processes that are on it listens here, which tells the
 * others that it is in use, and lets in a child that is another user by now and cannot bind.
 */
static inline struct port_name door_name_of(unsigned int ifindex)
{
	struct port_name name;

	snprintf(name.text, sizeof(name.text), DOOR_PREFIX "%u", ifindex);
	return name;
}

/* The name of the port whose addresses are on this interface. */
static inline struct port_name port_name_of(unsigned int ifindex)
{
	struct port_name name;

	snprintf(name.text, sizeof(name.text), "uplink/if%u", ifindex);
	return name;
}
