/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The sockets that an engine sends from. A source port takes a socket, so the first few ports that
 * paths ask for get one each, and later ones share those. A path always leaves by the same socket.
 * None is connected, since a connected socket numbers its packets from a secret start.
 */
#pragma once

#include "drivers/udp/socket.h"
#include "drivers/udp/udp.h"

struct source {
	int fd;
	uint16_t wanted_port;
	uint16_t port;
	bool ignores_path_mtu;
	/* What it is set up for: see source_class(). */
	uint64_t class;
	unsigned int ifindex;
	uint8_t hop_limit;
};

/* All are made at the start, so that sending never takes a descriptor from the program. */
struct sources {
	unsigned int count;
	unsigned int bound;
	bool segments; /* the kernel has UDP_SEGMENT */
	struct source each[UDP_SOURCE_PORTS_MAX];
};

/* Makes up to `count`. Returns 0, or -errno if it could make none. */
int sources_open(struct sources *sources, unsigned int count);
void sources_close(struct sources *sources);

struct source *sources_choose(struct sources *sources, uint16_t wanted_port);

/* All that a socket's options decide of a packet. It is never 0. */
static inline uint64_t source_class(const struct addressing *addressing)
{
	return (uint64_t)port_generation() << 34 |
	       (uint64_t)(1 + gid_is_ipv4(&addressing->destination)) << 32 |
	       (uint32_t)addressing->vlan_tag << 16 | addressing->traffic_class << 8 |
	       addressing->hop_limit;
}

/* Sets the socket up for such packets. False if the port has no interface for them. */
bool source_set_class(struct source *source, const struct addressing *addressing);

/*
 * Has the socket send packets that are longer than the kernel believes a path to carry. A
 * connection cannot shorten its own, and any host can plant that belief with one ICMP message.
 * False if it has been told already.
 */
bool source_ignore_path_mtu(struct source *source);

/* Replaces the socket with one whose send buffer is empty, on the same port if it can. */
void source_renew(struct source *source);
