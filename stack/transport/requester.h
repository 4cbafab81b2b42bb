/* SPDX-License-Identifier: BSD-3-Clause */
/* The requester turns work requests into packets. Any packet can be made again from its PSN. */
#pragma once

#include "stack/transport/congestion.h"
#include "stack/transport/destination.h"
#include "stack/transport/scheduler.h"
#include "stack/transport/work.h"

/* Queues the requester for a turn, if it has anything that it may send. */
void requester_schedule(struct qp *qp);
/* Sends at most `budget` packets, though a READ may ask for more. */
enum turn requester_take_turn(struct qp *qp, int32_t budget);
/* Ends a reliable queue pair's turn. `was_idle` says that it began with nothing in flight. */
void requester_note_sent(struct qp *qp, bool was_idle);
/* These three are for a PSN that has been sent and is not acknowledged. */
struct send_wqe *requester_work_at(const struct qp *qp, uint32_t psn);
/* The PSN of the packet that asked for it, which differs within a READ. */
uint32_t requester_request_start(const struct qp *qp, uint32_t psn);
/* Of a READ, it asks for `one_response` or the rest of the part. False if the link is full. */
bool requester_resend(struct qp *qp, uint32_t psn, bool one_response);

/* How many more packets it may have in flight. After a timeout it tries just one, as TCP does,
 * and after an RNR NAK too. After a move it waits for what the other lcore's queue may still hold.
 */
static inline int32_t requester_room(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;

	if (unlikely(requester->overdue | requester->timed_out | requester->moved |
		     requester->rnr_retries))
		return requester->next_psn == requester->unacked_psn;
	return congestion_window_room(qp);
}

static ALWAYS_INLINE struct packet packet_of(const struct qp *qp, const struct send_wqe *wqe,
					     uint32_t index, bool first, bool last)
{
	return (struct packet){
		.opcode = qp->service | work_kinds[wqe->opcode].operation[first * 2 + last],
		.qpn = qp->attributes.dest_qp_num,
		.psn = wqe->first_psn + index,
		.other_queue = wqe->remote_queue,
		.address = wqe->remote_address,
		.rkey = wqe->rkey,
		.dma_length = wqe->length,
		.immediate = wqe->opcode == IBV_WR_SEND_WITH_INV ? htobe32(wqe->invalidate_key)
								 : wqe->immediate,
	};
}

/* Of a SEND or a WRITE. `eager` asks for an ACK wherever in the message it is. */
static ALWAYS_INLINE struct packet data_packet(const struct qp *qp, const struct send_wqe *wqe,
					       uint32_t index, bool eager)
{
	bool last = index + 1 == wqe->packets;
	struct packet packet = packet_of(qp, wqe, index, index == 0, last);

	packet.payload_length = last ? wqe->length - index * qp->mtu : qp->mtu;
	packet.solicited =
		last && wqe->flags & IBV_SEND_SOLICITED && wqe->opcode != IBV_WR_RDMA_WRITE;
	packet.ack_request =
		qp->reliable && (last || eager || (index + 1) % ACK_REQUEST_INTERVAL == 0);
	return packet;
}

static inline enum lane lane_of(const struct send_wqe *wqe)
{
	return wqe->length > SHORT_MESSAGE_BYTES ? LANE_BULK : LANE_SHORT;
}

/* Brings its destination's count of packets in flight up to date. */
static ALWAYS_INLINE void requester_recharge(struct qp *qp)
{
	const struct requester *requester = &qp->requester;

	scheduler_charge(qp, unlikely(requester->overdue)
				     ? 0
				     : requester->next_psn - requester->unacked_psn -
					       requester->passed);
}

/* For a requester that is not queued. What it has in flight moves with it. */
static inline void requester_choose_lane(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	enum lane lane = lane_of(send_queue_at(&qp->send_queue, requester->next));

	if (likely(lane == requester->lane))
		return;
	qp->destination->in_flight[requester->lane] -= requester->charged;
	qp->destination->in_flight[lane] += requester->charged;
	requester->lane = lane;
	destination_wake(qp->transport, qp->destination);
}
