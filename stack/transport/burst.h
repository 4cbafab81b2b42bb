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

struct burst_plan {
	unsigned int count;
	uint32_t message_packets;	 /* of the longest message that has a part in it */
	uint32_t around;		 /* the envelope and ICRC, if the link has them */
	uint32_t lengths[BURST_PACKETS]; /* of the frames */
	struct planned_packet packets[BURST_PACKETS];
};

static ALWAYS_INLINE void plan_begin(struct burst_plan *plan, const struct qp *qp)
{
	plan->count = 0;
	plan->message_packets = 1;
	plan->around = qp->egress->link->takes_bare ? 0 : qp->path.envelope.length + ICRC_LENGTH;
}

/* With the opcode as a constant, this is a few stores. */
static ALWAYS_INLINE void plan_packet(struct burst_plan *plan, size_t place,
				      const struct packet *packet, const uint8_t *payload)
{
	struct planned_packet *planned = &plan->packets[place];
	uint32_t header_length = packet_build_headers(packet, planned->headers) - planned->headers;

	planned->payload = payload;
	planned->payload_length = packet->payload_length;
	planned->header_length = header_length;
	plan->lengths[place] = plan->around + header_length + ((packet->payload_length + 3) & ~3U);
}

/* Adds full packets from the middle of a message, which have only a BTH and ask for no ACK. */
void plan_middles(struct burst_plan *plan, const struct qp *qp, uint8_t opcode, uint32_t psn,
		  const uint8_t *payload, unsigned int count);

static inline void plan_ack_request(struct burst_plan *plan, size_t place)
{
	plan->packets[place].headers[offsetof(struct bth, psn)] |= BTH_ACK_REQUEST >> 24;
}

/* Returns how many have left. The next found the link full, or its payload unmapped. */
unsigned int burst_send(struct qp *qp, const struct burst_plan *plan);
