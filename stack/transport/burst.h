/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sending a connected queue pair's packets a burst at a time. The requester and the responder each
 * plan one, with the keys checked. It is then sent in stages: buffers, headers, and the payloads
 * with their ICRCs. They account for as much of it as has left.
 */
#pragma once

#include "stack/transport/qp.h"

#define BURST_PACKETS 32

struct planned_packet {
	uint8_t headers[32]; /* a BTH, a RETH and immediate data at most */
	const uint8_t *payload;
	uint32_t payload_length;
	uint32_t header_length;
};

/* Zero `count` first. */
struct burst_plan {
	unsigned int count;
	uint32_t message_packets; /* of the longest message that has a part in it */
	struct planned_packet packets[BURST_PACKETS];
};

static ALWAYS_INLINE void plan_packet(struct planned_packet *planned, const struct packet *packet,
				      const uint8_t *payload)
{
	planned->header_length = packet_build_headers(packet, planned->headers) - planned->headers;
	planned->payload = payload;
	planned->payload_length = packet->payload_length;
}

/* With the opcode as a constant, that is a few stores. */
static ALWAYS_INLINE void plan_packet_as(struct planned_packet *planned, struct packet packet,
					 uint8_t opcode, const uint8_t *payload)
{
	packet.opcode = opcode;
	plan_packet(planned, &packet, payload);
}

/* Returns how many have left. The next found the link full, or its payload unmapped. */
unsigned int burst_send(struct qp *qp, const struct burst_plan *plan);
