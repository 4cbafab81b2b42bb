/* SPDX-License-Identifier: BSD-3-Clause */
/* Why the kernel, a router or the peer's host would not take a packet, in a line for the user. */
#pragma once

#include "drivers/udp/socket.h"

/* Zero it. */
struct refusals {
	uint64_t quiet_until_ns;
	/* The last host that had nothing on the port, and since when it has said so. */
	union ibv_gid closed_host;
	uint64_t closed_since_ns;
	uint64_t closed_last_ns;
};

/*
 * Reads what ICMP has reported to a socket, and what the kernel has of a path's MTU. Returns
 * whether there was any of the first.
 */
bool refusals_read(struct refusals *refusals, int fd);

/* The kernel itself has refused a datagram with this errno. */
void refusals_explain(struct refusals *refusals, int error, const union ibv_gid *destination);
