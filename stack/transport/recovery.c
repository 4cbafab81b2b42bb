/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/recovery.h"

#include "stack/transport/completer.h"
#include "stack/transport/congestion.h"
#include "stack/transport/lateness.h"
#include "stack/transport/requester.h"
#include "stack/transport/round_trip.h"
#include "stack/transport/selective.h"
#include "stack/transport/shown_ack.h"
#include "stack/transport/silence.h"

#define RNR_RETRY_FOREVER 7
/* A crowd that is refused again and again must leave most of a port to the others. */
#define RNR_WAIT_PER_TIMER_NS (20 * MICROSECOND)

/* The RNR timer's codes, in units of 10 us (IBTA table 45). */
static uint64_t rnr_wait_ns(unsigned int code)
{
	unsigned int units = 1;

	if (code != 1) {
		code = code ? code : 32;
		units = (2U + code % 2) << (code / 2 - 1);
	}
	return 10 * MICROSECOND * units;
}

void recovery_start(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	requester->unacked_psn = requester->next_psn = requester->high_psn = qp->attributes.sq_psn;
	round_trip_abandon(qp);
	congestion_start(qp);
}

void recovery_note_progress(struct qp *qp, uint32_t packets)
{
	struct requester *requester = &qp->requester;

	round_trip_on_answer(qp, requester->unacked_psn);
	if (unlikely(requester->lossy_packets))
		requester->lossy_packets -= MIN(packets, requester->lossy_packets);
	if (unlikely(requester->state == REQUESTER_AWAITS_RESEND_ACK))
		requester->state = REQUESTER_AWAITS_ACK;
	silence_end(qp, packets);
	requester->retries = 0;
	requester->rnr_retries = 0;
	requester->excuses = 0;
	shown_ack_on_progress(qp, packets);
	congestion_on_ack(qp, packets);
}

static void go_back(struct qp *qp, enum requester_state state)
{
	struct requester *requester = &qp->requester;

	if (qp->selective)
		selective_give_up(qp);
	requester->next_psn = requester->unacked_psn;
	requester->next = requester->done;
	requester->reads_count = 0;
	requester->state = state;
	requester->overdue = false;
	round_trip_abandon(qp);
	requester_recharge(qp);
	requester_schedule(qp);
}

static void go_back_after_loss(struct qp *qp)
{
	qp->requester.lossy_packets = LOSS_MEMORY_PACKETS;
	congestion_on_loss(qp);
	go_back(qp, REQUESTER_AWAITS_RESEND_ACK);
}

bool recovery_note_repair(struct qp *qp)
{
	qp->requester.lossy_packets = LOSS_MEMORY_PACKETS;
	silence_check_soon(qp);
	return congestion_on_repair(qp);
}

/* Returns false if that was the last, and the queue pair has failed. */
static bool use_retry(struct qp *qp)
{
	if (qp->requester.retries++ < qp->attributes.retry_cnt)
		return true;
	qp_count(qp, COUNTER_RETRY_EXCEEDED);
	completer_fail(qp, IBV_WC_RETRY_EXC_ERR);
	return false;
}

void recovery_note_loss(struct qp *qp)
{
	enum requester_state state = qp->requester.state;

	if (state == REQUESTER_AWAITS_RESEND_ACK || state == REQUESTER_AWAITS_RNR_TIMER ||
	    !(qp->requester.loss_excused || use_retry(qp)))
		return;
	qp->requester.loss_excused = false;
	silence_end(qp, 0);
	go_back_after_loss(qp);
	silence_check_soon(qp);
}

void recovery_note_not_ready(struct qp *qp, unsigned int timer_code)
{
	struct requester *requester = &qp->requester;
	uint64_t wait_ns = rnr_wait_ns(timer_code);

	qp_count(qp, COUNTER_RNR_NAK);
	if (requester->state == REQUESTER_AWAITS_RNR_TIMER)
		return;
	if (requester->rnr_retries && !qp->path.local)
		wait_ns = MAX(wait_ns, qp->transport->timers.count * RNR_WAIT_PER_TIMER_NS);
	if (qp->attributes.rnr_retry == RNR_RETRY_FOREVER) {
		requester->rnr_retries = 1;
	} else if (requester->rnr_retries++ >= qp->attributes.rnr_retry) {
		qp_count(qp, COUNTER_RNR_RETRY_EXCEEDED);
		completer_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	requester->retries = 0;
	requester->excuses = 0;
	silence_end(qp, requester->charged);
	go_back(qp, REQUESTER_AWAITS_RNR_TIMER);
	requester->timeout_at_ns = qp->transport->now_ns + wait_ns;
	qp_wake_by(qp, requester->timeout_at_ns);
}

void recovery_time_out(struct qp *qp)
{
	uint64_t silence_ns = qp->transport->now_ns - qp->requester.quiet_since_ns;

	qp_count(qp, COUNTER_ACK_TIMEOUT);
	if (lateness_excuses_timeout(qp) || silence_ns < qp->created.patience_ns ||
	    overload_excuses_timeout(qp) || use_retry(qp))
		go_back_after_loss(qp);
}
