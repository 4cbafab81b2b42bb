/* SPDX-License-Identifier: BSD-3-Clause */
/* The requester turns work requests into packets. Any packet can be made again from its PSN. */
#pragma once

#include "stack/transport/scheduler.h"

/* A long READ is asked for in parts of this many packets, so that the window governs it too. */
#define READ_PART_PACKETS 64
/* The last part of a READ may reach beyond the window. */
#define WINDOW_MAX (SELECTIVE_SPAN - READ_PART_PACKETS)

/* Queues the requester for a turn, if it has anything that it may send. */
void requester_schedule(struct qp *qp);
enum turn requester_take_turn(struct qp *qp);
/* Ends a reliable queue pair's turn. `was_idle` says that it began with nothing in flight. */
void requester_note_sent(struct qp *qp, bool was_idle);
/* These three are for a PSN that has been sent and is not acknowledged. */
struct send_wqe *requester_work_at(const struct qp *qp, uint32_t psn);
/* The PSN of the packet that asked for it, which differs within a READ. */
uint32_t requester_request_start(const struct qp *qp, uint32_t psn);
/* Of a READ, it asks for `one_response` or the rest of the part. False if the link is full. */
bool requester_resend(struct qp *qp, uint32_t psn, bool one_response);

/* How many more packets the queue pair's window and the egress's allow. */
static inline int32_t requester_window_room(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	const struct egress *egress = qp->egress;
	int32_t shared = (int32_t)(egress->link->window - (egress->in_flight - requester->charged));

	return MIN((int32_t)requester->window, shared) -
	       (int32_t)(requester->next_psn - requester->unacked_psn);
}

/* Brings the egress's count of packets in flight up to date. */
static inline void requester_recharge(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint32_t in_flight = requester->next_psn - requester->unacked_psn - requester->passed;

	qp->egress->in_flight += in_flight - requester->charged;
	requester->charged = in_flight;
}
