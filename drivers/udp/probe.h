/* SPDX-License-Identifier: BSD-3-Clause */
/* What a socket sends to its own group over loopback, to learn how it is steered to. */
#pragma once

#include "drivers/udp/udp.h"
#include "stack/net/netdev.h"
#include "stack/wire/headers.h"

/* In the place of an opcode. */
enum probe_kind {
	PROBE_BY_PLACE = 0xfe,
	PROBE_BY_QPN = 0xff,
};

struct probe {
	uint8_t kind;
	uint8_t unused[3];
	__be32 qpn;
	__be32 place;
	uint64_t secret; /* any user can send over loopback */
} WIRE;

/* A receiver's socket, and what it has heard of its own probes. */
struct prober {
	int fd;
	uint64_t secret;
	_Atomic uint32_t least_place;
	atomic_uint heard_by_qpn;
};

struct prober *udp_prober(const struct udp_receiver *receiver);

/* Has the kernel empty all else that this host sends to the socket. Returns 0 or -errno. */
int prober_screen(int fd);

/* Takes a datagram that came over loopback. False if it is nobody's probe. */
bool prober_hear(struct prober *prober, const uint8_t *datagram, uint32_t length);
