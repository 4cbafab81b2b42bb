/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The UDP link: RoCEv2 through the kernel's own sockets, with no privilege. Each engine has one
 * socket on port 4791, for both IP versions and all interfaces, and a few to send from. The engines
 * of all of a user's processes form one SO_REUSEPORT group, in which a program picks the socket.
 *
 * The group is an array, and that program answers with a *place* in it. A new socket takes the
 * place after the last; when one closes, the last moves into its place. The kernel tells nobody, so
 * places are found out by probes over loopback.
 */
#pragma once

#include <infiniband/verbs.h>

#include "stack/base/link.h"

#define UDP_NO_PLACE UINT32_MAX

struct udp_receiver;

/* What a receiver asks of its owner, with the engine held. */
struct udp_upcalls {
	/* Every socket of the group has had its own copy of this frame. Nobody else has. */
	void (*multicast)(void *context, const struct frame *frame, const union ibv_gid *group);
};

struct udp_options {
	uint32_t buffer_bytes; /* to ask for; the kernel may give less */
	enum ibv_mtu mtu;
	const struct udp_upcalls *upcalls;
	void *context;
};

/*
 * Binds the port. Returns 0, -EADDRINUSE if a socket of another user or of another kind has it, or
 * another -errno. Closing its link frees the receiver.
 */
int udp_receiver_open(const struct udp_options *options, struct udp_receiver **receiver);
struct link_rx *udp_receiver_link(struct udp_receiver *receiver);

/* These are safe from any thread. */
uint32_t udp_buffer_bytes(const struct udp_receiver *receiver);
/* The datagrams that have found it full. This wraps. */
uint32_t udp_overflows(const struct udp_receiver *receiver);
bool udp_has_unread(const struct udp_receiver *receiver);
/* Whether any frame has come since the last call. */
bool udp_was_used(struct udp_receiver *receiver);

#define UDP_SOURCE_PORTS_MAX 16

/*
 * Each source port takes a descriptor. A peer's socket is taken to hold `buffer_bytes`, which sets
 * the window. Returns 0 or -errno.
 */
int udp_sender_open(unsigned int source_ports, uint32_t buffer_bytes, enum ibv_mtu mtu,
		    struct link_tx **link);

/*
 * Probes are sent from any one thread, and heard when the link receives. Both kinds return 0 or
 * -errno, which is -EPERM if a firewall keeps them from leaving.
 */

/* Sends one to each of the first `places`. */
int udp_seek_place(struct udp_receiver *receiver, uint32_t places);
/* What has been heard of those: this socket's place, or a higher number if its own was lost. */
uint32_t udp_found_place(const struct udp_receiver *receiver);

/* Sends a few as if to that QPN. */
int udp_test_steering(struct udp_receiver *receiver, uint32_t qpn);
/* Whether all of those have been heard. */
bool udp_steering_passed(const struct udp_receiver *receiver);

#define UDP_ROUTES_MAX 1024
#define UDP_LISTENERS_MAX 256

/* QPNs, and communication IDs, that start with these 12 bits go to this place. */
struct udp_route {
	uint32_t block; /* 0 for a socket that takes what belongs to none */
	uint32_t place;
};

struct udp_listener {
	uint64_t service;
	uint64_t mask;
	uint32_t address; /* its last 32 bits; 0 for any */
	uint32_t place;
};

struct udp_steering {
	unsigned int route_count;
	unsigned int listener_count;
	struct udp_route routes[UDP_ROUTES_MAX];
	struct udp_listener listeners[UDP_LISTENERS_MAX];
};

/*
 * Sets the whole group's program, with as much of the table as the kernel has room for. What that
 * leaves out goes to some other socket. From any thread. Returns 0 or -errno.
 */
int udp_steer(const struct udp_receiver *receiver, const struct udp_steering *steering);
