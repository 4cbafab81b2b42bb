/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/recovery.h"

#include "stack/base/random.h"
#include "stack/transport/completer.h"
#include "stack/transport/fairness.h"
#include "stack/transport/requester.h"
#include "stack/transport/scheduler.h"
#include "stack/transport/selective.h"

/* A responder sends a NAK only when a later packet shows it the gap, so go-back-N needs many. */
#define WINDOW_MIN_GOING_BACK 16
#define WINDOW_MIN_SELECTIVE 2
/* Each round trip, the window grows by 1 + window / GROWTH_STEP packets, and by GROWTH_MAX at most.
 */
#define GROWTH_STEP 16
#define GROWTH_MAX 4

/*
 * Each selective repair shrinks the window by one packet, which suits random loss. It also adds to
 * `loss_pressure`, which each acknowledged packet lowers by one. Sixteen losses in a row, or more
 * than one in eight for long, reach PRESSURE_MAX: that is congestion, and halves the window.
 */
#define PRESSURE_PER_LOSS 8
#define PRESSURE_MAX (16 * PRESSURE_PER_LOSS)
/*
 * When the round trip is twice its least, packets are only queueing, and the peer must copy all of
 * them into its reorder queue at each loss. A loss then cuts the window by a quarter, down to this.
 */
#define WINDOW_TRIMMED 64

#define RNR_RETRY_FOREVER 7

/* A peer made of software can lose its core for this long, so shorter timeouts are raised to it. */
#define TIMEOUT_CODE_MIN 13 /* 34 ms */

/*
 * A silence of a few round trips is answered by a probe, with no retry used up. The least wait is
 * shorter until this many packets have passed since the last loss.
 */
#define LOSS_MEMORY_PACKETS 16384
#define PROBE_MIN_LOSSY_NS (250 * MICROSECOND)
#define PROBE_MIN_NS MILLISECOND
/* The least wait grows with the number of running timers, which bounds the time spent on them. */
#define PROBE_MIN_PER_TIMER_NS (2 * MICROSECOND)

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

/* A timeout of 0 means for ever. */
static uint64_t timeout_ns(const struct qp *qp)
{
	unsigned int code = qp->attributes.timeout;

	return UINT64_C(4096) << (code ? MAX(code, TIMEOUT_CODE_MIN) : 48);
}

/* A link that takes bare frames loses nothing, so silence there is a peer without a core. */
static uint64_t probe_delay_ns(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	uint64_t least_ns = requester->lossy_packets ? PROBE_MIN_LOSSY_NS : PROBE_MIN_NS;

	if (qp->egress->link->takes_bare && !requester->lossy_packets)
		return timeout_ns(qp);
	least_ns = MAX(least_ns, qp->transport->timers.count * PROBE_MIN_PER_TIMER_NS);
	return MAX(least_ns, 2 * (uint64_t)requester->round_trip_ns +
				     4 * (uint64_t)requester->round_trip_variation_ns);
}

/* Has the timer fire soon, since it notices progress and silence only when it does. */
static void check_soon(struct qp *qp)
{
	qp_wake_by(qp, qp->transport->now_ns + MIN(timeout_ns(qp) / 4, probe_delay_ns(qp) / 2));
}

void recovery_start(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	requester->unacked_psn = requester->next_psn = requester->high_psn = qp->attributes.sq_psn;
	requester->timed_psn = requester->high_psn - 1;
	requester->window = WINDOW_MAX;
}

/*
 * Nearly everything that an idle queue pair sends is acknowledged before its timer would first
 * fire. That first wait is the same for all, so it is kept in a FIFO, which is cheaper than the
 * heap.
 */
static NOINLINE void start_watching(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	struct transport *transport = qp->transport;

	if (requester->lossy_packets) {
		check_soon(qp);
		return;
	}
	requester->first_check_ns = transport->now_ns + PROBE_MIN_NS / 2;
	transport->first_check_ns = MIN(transport->first_check_ns, requester->first_check_ns);
	list_append(&transport->unchecked, &requester->unchecked);
}

void recovery_make_first_checks(struct transport *transport)
{
	transport->first_check_ns = NEVER;
	list_for_each(node, &transport->unchecked) {
		struct qp *qp = container_of(node, struct qp, requester.unchecked);

		if (qp->requester.first_check_ns > transport->now_ns) {
			transport->first_check_ns = qp->requester.first_check_ns;
			break;
		}
		list_remove(node);
		recovery_timer_fired(qp);
	}
}

void recovery_watch(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	if (unlikely(!timer_running(&requester->timer)) && !list_linked(&requester->unchecked))
		start_watching(qp);
	/* Karn's rule: a packet that was sent twice cannot be timed. */
	if (qp->transport->now_is_exact && requester->timing == ROUND_TRIP_AWAITS_SEND &&
	    requester->state != REQUESTER_AWAITS_RESEND_ACK &&
	    requester->next_psn == requester->high_psn &&
	    requester->next_psn - 1 != requester->timed_psn) {
		requester->timing = ROUND_TRIP_AWAITS_ACK;
		requester->timed_psn = requester->next_psn - 1;
		requester->timed_at_ns = qp->transport->now_ns;
	}
}

/* Smoothed as TCP does (RFC 6298). */
static void measure_round_trip(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	int64_t sample = (int64_t)MIN(qp->transport->now_ns - requester->timed_at_ns, SECOND);
	int64_t error = sample - requester->round_trip_ns;
	bool probed = requester->timing == ROUND_TRIP_AWAITS_PROBED_ACK;

	requester->timing = ROUND_TRIP_AWAITS_SEND;
	if (!sample)
		return;
	if (qp->transport->now_is_exact && !probed)
		fairness_note_round_trip(qp, sample);
	if (!requester->round_trip_ns) {
		requester->round_trip_ns = sample;
		requester->round_trip_variation_ns = sample / 2;
		return;
	}
	requester->round_trip_ns += error / 8;
	requester->round_trip_variation_ns +=
		((error < 0 ? -error : error) - requester->round_trip_variation_ns) / 4;
}

void recovery_time_round_trip(struct qp *qp)
{
	const struct requester *requester = &qp->requester;

	if (requester->timing != ROUND_TRIP_AWAITS_SEND &&
	    psn_before(requester->timed_psn, requester->unacked_psn + requester->passed))
		measure_round_trip(qp);
}

static NOINLINE void grow_window(struct requester *requester, uint32_t packets)
{
	uint32_t growth = MIN(1 + requester->window / GROWTH_STEP, GROWTH_MAX);
	uint32_t credit = requester->window_credit + packets * growth;

	requester->lossy_packets -= MIN(packets, requester->lossy_packets);
	requester->loss_pressure -= MIN(packets, requester->loss_pressure);
	requester->window_credit = credit % requester->window;
	requester->window += MIN(credit / requester->window, growth);
	requester->window = MIN(requester->window, WINDOW_MAX);
}

/* An ACK that follows a probe this closely answers the probe, so the first packet was really lost.
 */
static COLD void judge_probe(struct requester *requester, uint64_t now_ns)
{
	if (now_ns - requester->timed_at_ns < MIN(4 * requester->round_trip_ns, PROBE_MIN_LOSSY_NS))
		requester->lossy_packets = LOSS_MEMORY_PACKETS;
}

void recovery_note_progress(struct qp *qp, uint32_t packets)
{
	struct requester *requester = &qp->requester;

	if (requester->timing != ROUND_TRIP_AWAITS_SEND &&
	    psn_before(requester->timed_psn, requester->unacked_psn))
		measure_round_trip(qp);
	if (unlikely(requester->state == REQUESTER_AWAITS_RESEND_ACK))
		requester->state = REQUESTER_AWAITS_ACK;
	if (unlikely(requester->silence == SILENCE_AWAITS_PROBE_ANSWER))
		judge_probe(requester, qp->transport->now_ns);
	requester->silence = SILENCE_AWAITS_TIMER;
	requester->retries = 0;
	requester->rnr_retries = 0;
	if (unlikely(requester->lossy_packets || requester->window != WINDOW_MAX))
		grow_window(requester, packets);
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
	requester->timing = ROUND_TRIP_AWAITS_SEND;
	requester->timed_psn = requester->high_psn - 1;
	requester_recharge(qp);
	requester_schedule(qp);
}

static void halve_window(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint32_t outstanding = requester->high_psn - requester->unacked_psn;

	requester->window = MAX(MIN(requester->window, outstanding) / 2,
				qp->selective ? WINDOW_MIN_SELECTIVE : WINDOW_MIN_GOING_BACK);
	requester->loss_pressure = 0;
	requester->lossy_packets = LOSS_MEMORY_PACKETS;
}

bool recovery_note_repair(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	requester->lossy_packets = LOSS_MEMORY_PACKETS;
	check_soon(qp);
	if (requester->window > WINDOW_TRIMMED && requester->least_round_trip_ns &&
	    requester->round_trip_ns / 2 > requester->least_round_trip_ns)
		requester->window = MAX(requester->window * 3 / 4, WINDOW_TRIMMED);
	else
		requester->window = MAX(requester->window - 1, WINDOW_MIN_SELECTIVE);
	requester->loss_pressure += PRESSURE_PER_LOSS;
	if (requester->loss_pressure < PRESSURE_MAX)
		return false;
	halve_window(qp);
	return true;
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
	struct requester *requester = &qp->requester;

	if (requester->state == REQUESTER_AWAITS_RESEND_ACK ||
	    requester->state == REQUESTER_AWAITS_RNR_TIMER || !use_retry(qp))
		return;
	halve_window(qp);
	go_back(qp, REQUESTER_AWAITS_RESEND_ACK);
	requester->silence = SILENCE_AWAITS_TIMER;
	check_soon(qp);
}

void recovery_note_not_ready(struct qp *qp, unsigned int timer_code)
{
	struct requester *requester = &qp->requester;

	qp_count(qp, COUNTER_RNR_NAK);
	if (requester->state == REQUESTER_AWAITS_RNR_TIMER)
		return;
	if (qp->attributes.rnr_retry != RNR_RETRY_FOREVER &&
	    requester->rnr_retries++ >= qp->attributes.rnr_retry) {
		qp_count(qp, COUNTER_RNR_RETRY_EXCEEDED);
		completer_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	requester->retries = 0;
	go_back(qp, REQUESTER_AWAITS_RNR_TIMER);
	requester->timeout_at_ns = qp->transport->now_ns + rnr_wait_ns(timer_code);
	qp_wake_by(qp, requester->timeout_at_ns);
}

/* Returns false if the queue pair has failed. */
static bool time_out(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint64_t now_ns = qp->transport->now_ns;

	qp_count(qp, COUNTER_ACK_TIMEOUT);
	if (now_ns - requester->quiet_since_ns >= qp->created.patience_ns && !use_retry(qp))
		return false;
	requester->timeout_at_ns = now_ns + timeout_ns(qp);
	halve_window(qp);
	go_back(qp, REQUESTER_AWAITS_RESEND_ACK);
	return true;
}

/*
 * The oldest packet fills the gap that the peer may be waiting at, and the newest draws an ACK or a
 * NAK for all between. They leave at once, since the windows may be full of what was lost.
 */
static void probe(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint32_t newest;

	if (requester->next_psn == requester->unacked_psn)
		return;
	qp_count(qp, COUNTER_EARLY_RESEND);
	newest = requester_request_start(qp, requester->next_psn - 1);
	if (requester_resend(qp, requester->unacked_psn, false) &&
	    psn_before(requester->unacked_psn, newest))
		requester_resend(qp, newest, false);
	egress_touch(qp->transport, qp->egress);
	if (requester_is_repairing(qp)) {
		selective_forget_resends(qp);
		egress_enqueue(qp, &qp->egress->requesters, &requester->node);
	}
	/* Timing restarts at the first probe: that is exact if the original was lost, and else too
	 * short. */
	if (requester->silence != SILENCE_AWAITS_PROBE_ANSWER)
		requester->timed_at_ns = qp->transport->now_ns;
	requester->silence = SILENCE_AWAITS_PROBE_ANSWER;
	if (requester->timing == ROUND_TRIP_AWAITS_ACK)
		requester->timing = ROUND_TRIP_AWAITS_PROBED_ACK;
}

/*
 * The longer the silence, the rarer the probes. They are scattered, or the victims of one full
 * queue would fill it again together.
 */
static uint64_t next_probe_delay_ns(const struct qp *qp)
{
	uint64_t silence_ns = qp->transport->now_ns - qp->requester.quiet_since_ns;
	uint64_t seed = silence_ns + ((uint64_t)qp->qpn << 32);

	return silence_ns / 4 + random_below(&seed, silence_ns / 2 + 1);
}

void recovery_timer_fired(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint64_t now_ns = qp->transport->now_ns;

	if (requester->state == REQUESTER_AWAITS_RNR_TIMER) {
		if (now_ns < requester->timeout_at_ns) {
			qp_wake_by(qp, requester->timeout_at_ns);
			return;
		}
		requester->state = REQUESTER_AWAITS_RESEND_ACK;
		requester->silence = SILENCE_AWAITS_TIMER;
		requester_schedule(qp);
	}
	if (requester->unacked_psn == requester->high_psn)
		return;
	if (requester->silence == SILENCE_AWAITS_TIMER) {
		requester->silence = SILENCE_AWAITS_PROBE_TIME;
		requester->quiet_since_ns = now_ns;
		requester->timeout_at_ns = now_ns + timeout_ns(qp);
		requester->probe_at_ns = now_ns + probe_delay_ns(qp);
		check_soon(qp);
		return;
	}
	if (now_ns >= requester->timeout_at_ns) {
		if (!time_out(qp))
			return;
		requester->probe_at_ns = now_ns + probe_delay_ns(qp);
	} else if (now_ns >= requester->probe_at_ns) {
		probe(qp);
		requester->probe_at_ns = now_ns + next_probe_delay_ns(qp);
	}
	qp_wake_by(qp, MIN(MIN(requester->probe_at_ns, requester->timeout_at_ns),
			   now_ns + timeout_ns(qp) / 4));
}
