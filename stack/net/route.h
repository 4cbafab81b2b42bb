/* SPDX-License-Identifier: BSD-3-Clause */
/* Which of our addresses reaches a destination, and through which hop. Safe from any thread. */
#pragma once

#include "stack/net/port.h"

/* The GIDs are those of the path. For a loopback or wildcard destination, both are our own. */
struct route {
	union ibv_gid source;
	union ibv_gid destination;
	uint8_t gid_index; /* of `source` */
	bool local;
};

/*
 * `source` is the address that the caller is bound to; NULL or a wildcard leaves it open. `scope`
 * is the interface of a link-local destination, or 0. It never waits for the network. Returns 0,
 * -EADDRNOTAVAIL for a source that is not ours, or -ENETUNREACH after saying why.
 */
int route_find(struct route *route, const union ibv_gid *source, const union ibv_gid *destination,
	       unsigned int scope);

/* Asks the kernel for the gateway to `destination`; on the link, that is `destination` itself. */
int route_next_hop(const struct gid_entry *source, const union ibv_gid *destination,
		   union ibv_gid *next_hop);

/* The interface of the main table's default route, IPv4's before IPv6's; or 0. */
unsigned int route_default_interface(void);

/* Says why nothing leads to `destination`, and gives -ENETUNREACH. */
int route_unreachable(const union ibv_gid *destination);
