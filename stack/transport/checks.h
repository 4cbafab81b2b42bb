/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The responder's rules for a SEND or WRITE packet (IBTA 9.7.4.1). The general path and the express
 * one both ask here, and differ only in what follows a failure: a NAK, or leaving it to the other.
 */
#pragma once

#include "stack/transport/ack.h"

/* Where a packet stands in its message. */
struct packet_place {
	uint32_t kind; /* IS_SEND, IS_WRITE, or 0 for a READ, atomic or FLUSH */
	bool first;
	bool last;
};

/* A first packet may only follow a last one, and any other only one of its own kind. */
static ALWAYS_INLINE bool opcode_is_in_sequence(const struct qp *qp, struct packet_place place)
{
	return qp->responder.message == (place.first ? 0 : place.kind);
}

/* Every packet but the last carries exactly the path MTU, and only a lone one may be empty. */
static ALWAYS_INLINE bool payload_fits_mtu(const struct qp *qp, struct packet_place place,
					   uint32_t length)
{
	return place.last ? length <= qp->mtu && (length || place.first) : length == qp->mtu;
}

/* `remaining` is what the RETH's length leaves for this packet and those after it. */
static ALWAYS_INLINE bool payload_fits_write(struct packet_place place, uint32_t length,
					     uint32_t remaining)
{
	return place.last ? length == remaining : length < remaining && remaining <= MESSAGE_MAX;
}

static ALWAYS_INLINE bool qp_allows(const struct qp *qp, unsigned int access)
{
	return qp->attributes.qp_access_flags & access;
}

/* Moves past the expected packet, which has been executed. */
static ALWAYS_INLINE void responder_advance(struct qp *qp, struct packet_place place, uint32_t psn,
					    bool acknowledge)
{
	struct responder *responder = &qp->responder;

	responder->expected_psn = psn_add(psn, 1);
	responder->message = place.last ? 0 : place.kind;
	responder->msn += place.last;
	if (acknowledge)
		ack_owe(qp, place.last);
}
