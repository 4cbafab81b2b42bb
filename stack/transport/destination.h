/* SPDX-License-Identifier: BSD-3-Clause */
/* How many packets may be in flight to a destination, and what is known of how it answers. */
#pragma once

#include "stack/transport/lateness.h"

/* A message of at most this many bytes goes in the short lane. */
#define SHORT_MESSAGE_BYTES 1024
/* However full of bulk the window is, this many short packets may be in flight. */
#define SHORT_RESERVE_PACKETS 16

/* The destination of a queue pair whose path, egress and peer's QPN are set. It never fails. */
struct destination *destination_open(struct qp *qp);
/* Nothing of that queue pair may be in flight or waiting. */
void destination_close(struct qp *qp);

/* The link's window when it is shared, or when the destination is silent or swamped. */
int32_t destination_share(const struct destination *destination, uint64_t now_ns);
/* How long it has lately been seen to stall for, and then answer. */
uint64_t destination_stall_ns(const struct destination *destination, uint64_t now_ns);
/* It has answered a queue pair that had been waiting since `since_ns`. */
void destination_note_stall(struct destination *destination, uint64_t since_ns, uint64_t now_ns);

/* An idle queue pair has sent one short message. */
void egress_note_lone_message(struct qp *qp);
/* A round trip of bulk, taken while that yields. */
void destination_adjust_bulk_limit(struct qp *qp, uint32_t round_trip_ns);

static inline bool egress_bulk_yields(const struct egress *egress, uint64_t now_ns)
{
	return now_ns < egress->yielding_until_ns;
}

static inline uint32_t destination_in_flight(const struct destination *destination)
{
	return destination->in_flight[LANE_SHORT] + destination->in_flight[LANE_BULK];
}

/*
 * The peer may have lost only some queue pairs. While it is silent, or packets to it have lately
 * been overdue, each one's first turn is a single packet, so that the dead are told from the living
 * soon.
 */
static inline bool destination_doubts(const struct destination *destination, const struct qp *qp)
{
	uint64_t now_ns = qp->transport->now_ns;

	return (destination->silent_since_ns ||
		(now_ns < destination->unlimited_until_ns && !qp->requester.charged)) &&
	       !destination_is_swamped(destination, now_ns);
}

/* How many more packets a lane may send now. */
static ALWAYS_INLINE int32_t destination_room(const struct destination *destination, enum lane lane,
					      uint64_t now_ns)
{
	const struct egress *egress = destination->egress;
	int32_t window = likely(egress->busy_destinations <= 1 && !destination->silent_since_ns &&
				!destination->swamped)
				 ? (int32_t)egress->link->window
				 : destination_share(destination, now_ns);
	int32_t room = window - (int32_t)destination_in_flight(destination);
	int32_t in_lane = (int32_t)destination->in_flight[lane];

	if (lane == LANE_SHORT)
		return MAX(room, MIN(window, SHORT_RESERVE_PACKETS) - in_lane);
	if (unlikely(egress_bulk_yields(egress, now_ns)) &&
	    now_ns >= destination->unlimited_until_ns)
		return MIN(room, (int32_t)destination->bulk_limit - in_lane);
	return room;
}

static ALWAYS_INLINE void destination_note_answer(struct qp *qp, uint32_t packets)
{
	struct destination *destination = qp->destination;

	if (unlikely(qp->requester.silence != SILENCE_AWAITS_TIMER))
		destination_note_stall(destination, qp->requester.quiet_since_ns,
				       qp->transport->now_ns);
	destination->answers += packets;
	destination->answered_ns = qp->transport->now_ns;
	destination->silent_since_ns = 0;
}
