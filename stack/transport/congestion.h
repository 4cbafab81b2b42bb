/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Congestion control: all that the requester, the responder and loss recovery know of it. Behind
 * this are a window that follows losses (window.c), and a rate that follows ECN marks (dcqcn.c).
 */
#pragma once

#include "stack/transport/qp.h"

/* A long READ is asked for in parts of this many packets, so that the window governs it too. */
#define READ_PART_PACKETS 64
/* The last part of a READ may reach beyond the window. */
#define WINDOW_MAX (SELECTIVE_SPAN - READ_PART_PACKETS)
#define ACK_REQUEST_INTERVAL 16
/* About what a packet takes on the wire beyond its payload. */
#define PACKET_OVERHEAD 82

void congestion_start(struct qp *qp);
void congestion_stop(struct qp *qp);
/* It leaves at once; or false, if the link is full. See lateness.h for `signature`. */
bool congestion_send_cnp(struct qp *qp, bool signature);

/* Events. */

static inline void congestion_on_sent(struct qp *qp, uint32_t payload_length)
{
	qp->dcqcn.credit_bytes -= payload_length + PACKET_OVERHEAD;
}

/* `bytes` counts the transport headers too. */
static inline void congestion_on_burst(struct qp *qp, uint32_t packets, uint32_t bytes)
{
	qp->dcqcn.credit_bytes -=
		bytes + packets * (PACKET_OVERHEAD - (uint32_t)sizeof(struct bth));
}

void window_grow(struct qp *qp, uint32_t packets);

static inline void congestion_on_ack(struct qp *qp, uint32_t packets)
{
	if (unlikely(qp->requester.window != WINDOW_MAX || qp->requester.loss_pressure))
		window_grow(qp, packets);
}

/* The requester is about to go back, after a NAK or a timeout. */
void congestion_on_loss(struct qp *qp);
/* One lost packet has been sent again. Returns whether that halved the window. */
bool congestion_on_repair(struct qp *qp);
/* A packet has arrived with Congestion Experienced. */
void congestion_on_mark(struct qp *qp, const struct packet *packet);
/* A packet from the peer has waited in a receive queue of ours that is close to full. */
void congestion_on_backlog(struct qp *qp);
void congestion_on_cnp(struct qp *qp);
/* The queue pair's timer has fired. Returns whether a wait for the rate is over. */
bool congestion_on_timer(struct qp *qp);

/* Questions. */

/*
 * A ring loses nothing, and what is in it outlasts its writer, so the ring alone limits new
 * packets. Responses and resends must stay within SELECTIVE_SPAN.
 */
static inline bool congestion_is_left_to_link(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;

	return qp->egress->link->takes_bare && !qp->selective_agreed && !requester->reads_count &&
	       requester->window == WINDOW_MAX && requester->next_psn == requester->high_psn;
}

/* How many more packets the queue pair's own window allows. */
static inline int32_t congestion_window_room(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	int32_t room = (int32_t)MIN(requester->window + requester->passed, WINDOW_MAX) -
		       (int32_t)(requester->next_psn - requester->unacked_psn);

	return unlikely(room < READ_PART_PACKETS) && congestion_is_left_to_link(qp)
		       ? READ_PART_PACKETS
		       : room;
}

static inline bool congestion_is_pacing(const struct qp *qp)
{
	return qp->paced;
}

int32_t dcqcn_allowance(struct qp *qp, int32_t budget);

/* How much of `budget` packets the rate allows now. At 0, the timer brings the queue pair back. */
static inline int32_t congestion_allowance(struct qp *qp, int32_t budget)
{
	return unlikely(qp->paced) ? dcqcn_allowance(qp, budget) : budget;
}

/* Whether too few packets may leave to reach the usual interval between ACKs. */
static inline bool congestion_wants_every_ack(const struct qp *qp)
{
	return qp->paced || (qp->selective && qp->requester.window < 2 * ACK_REQUEST_INTERVAL);
}
