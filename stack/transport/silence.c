/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/silence.h"

#include "stack/base/random.h"
#include "stack/transport/destination.h"
#include "stack/transport/lateness.h"
#include "stack/transport/recovery.h"
#include "stack/transport/requester.h"
#include "stack/transport/round_trip.h"
#include "stack/transport/scheduler.h"
#include "stack/transport/selective.h"
#include "stack/transport/shown_ack.h"

/* A peer made of software can lose its core for this long, so shorter timeouts are raised to it. */
#define TIMEOUT_CODE_MIN 13 /* 34 ms */
/* The timer fires this often in a timeout, and each extension adds one such part. */
#define CHECKS_PER_TIMEOUT 4
#define EXTENSIONS_MAX (3 * CHECKS_PER_TIMEOUT)
#define STARVED_MEMORY_NS (2 * SECOND)
#define CHECK_MAX_NS (250 * MILLISECOND)
/* A silence of a few round trips is answered by a probe, which spends no retry. */
#define PROBE_MIN_NS MILLISECOND
#define PROBE_MIN_LOSSY_NS (250 * MICROSECOND)
/* The least wait grows with the number of running timers, which bounds the time spent on them. */
#define PROBE_MIN_PER_TIMER_NS (2 * MICROSECOND)
/* A few times as long as a packet takes to become overdue. */
#define RETRY_PLACE_NS (6 * MILLISECOND)
/* A promise is believed for this long after the destination last answered anybody. */
#define PROMISE_NS (4 * SECOND)

/* A timeout of 0 means for ever. */
static uint64_t timeout_ns(const struct qp *qp)
{
	unsigned int code = qp->attributes.timeout;

	return UINT64_C(4096) << (code ? MAX(code, TIMEOUT_CODE_MIN) : 48);
}

static uint64_t check_interval_ns(const struct qp *qp)
{
	return timeout_ns(qp) / CHECKS_PER_TIMEOUT;
}

/* A link that takes bare frames loses nothing, so a probe there only precedes the timeout. */
static uint64_t probe_delay_ns(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	uint64_t least_ns = requester->lossy_packets ? PROBE_MIN_LOSSY_NS : PROBE_MIN_NS;

	if (qp->egress->link->takes_bare && !requester->lossy_packets)
		return timeout_ns(qp) / 2;
	least_ns = MAX(least_ns, qp->transport->timers.count * PROBE_MIN_PER_TIMER_NS);
	return MIN(MAX(least_ns, round_trip_bound_ns(qp)), timeout_ns(qp) / 2);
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

/* Overdue bulk must be noticed soon on any link, since it may fill `bulk_limit`. */
void silence_check_soon(struct qp *qp)
{
	uint64_t most_ns = qp->requester.lane == LANE_BULK ? PROBE_MIN_NS : CHECK_MAX_NS;

	qp_wake_by(qp, qp->transport->now_ns + MIN(probe_delay_ns(qp) / 2, most_ns));
}

/*
 * Nearly everything that an idle queue pair sends is acknowledged before its timer would first
 * fire. That first wait is the same for all, so it is kept in a FIFO, which is cheaper than the
 * heap.
 */
void silence_start_watching(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	struct transport *transport = qp->transport;

	if (requester->lossy_packets && !requester->timed_out) {
		silence_check_soon(qp);
		return;
	}
	requester->first_check_ns = transport->now_ns + PROBE_MIN_NS / 2;
	transport->first_check_ns = MIN(transport->first_check_ns, requester->first_check_ns);
	list_append(&transport->unchecked, &requester->unchecked);
}

void silence_make_first_checks(struct transport *transport, unsigned int most)
{
	transport->first_check_ns = NEVER;
	list_for_each(node, &transport->unchecked) {
		struct qp *qp = container_of(node, struct qp, requester.unchecked);

		if (qp->requester.first_check_ns > transport->now_ns) {
			transport->first_check_ns = qp->requester.first_check_ns;
			break;
		}
		if (!most--) {
			transport->first_check_ns = 0;
			break;
		}
		list_remove(node);
		silence_timer_fired(qp);
	}
}

/* An ACK that follows a probe this closely answers the probe, so the first packet was really lost.
 */
void silence_judge_probe(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	if (qp->transport->now_ns - requester->timed_at_ns <
	    MIN(4 * requester->round_trip_ns, PROBE_MIN_LOSSY_NS))
		requester->lossy_packets = LOSS_MEMORY_PACKETS;
}

static void mark_link(struct qp *qp)
{
	const struct link_reader *reader = qp->egress->link->reader;

	if (reader)
		qp->requester.link_mark = reader->mark(reader->link);
}

static bool packets_lie_unread(const struct qp *qp)
{
	const struct link_reader *reader = qp->egress->link->reader;

	return reader &&
	       reader->has_unread(reader->link, qp->requester.link_mark, qp->transport->now_ns) &&
	       !shown_responder_is_gone(qp);
}

static void restart_timeout(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	const struct destination *destination = qp->destination;

	requester->timeout_at_ns = qp->transport->now_ns + timeout_ns(qp);
	requester->extensions = 0;
	requester->answers_due =
		destination->answers + destination_in_flight(destination) - requester->charged;
}

/* The silence goes on across timeouts, so that probes stay rare and a patience can run out. */
static void begin_silence(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint64_t now_ns = qp->transport->now_ns;

	if (!requester->timed_out)
		requester->quiet_since_ns = now_ns;
	requester->silence = SILENCE_AWAITS_PROBE_TIME;
	requester->probe_at_ns = now_ns + probe_delay_ns(qp);
	restart_timeout(qp);
	mark_link(qp);
}

/*
 * The oldest packet fills the gap that the peer may be waiting at, and the newest draws an ACK or a
 * NAK for all between. They leave at once, since the windows may be full of what was lost.
 */
static bool send_probe(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint32_t newest = requester_request_start(qp, requester->next_psn - 1);

	egress_touch(qp->transport, qp->egress);
	if (!requester_resend(qp, requester->unacked_psn, false))
		return false;
	if (psn_before(requester->unacked_psn, newest))
		requester_resend(qp, newest, false);
	qp_count(qp, COUNTER_EARLY_RESEND);
	mark_link(qp);
	if (requester_is_repairing(qp)) {
		selective_forget_resends(qp);
		scheduler_add_requester(qp);
	}
	/* Timing restarts at the first probe: that is exact if the original was lost, and else
	 * short. */
	if (requester->silence != SILENCE_AWAITS_PROBE_ANSWER)
		requester->timed_at_ns = qp->transport->now_ns;
	requester->silence = SILENCE_AWAITS_PROBE_ANSWER;
	if (requester->timing == ROUND_TRIP_AWAITS_ACK)
		requester->timing = ROUND_TRIP_AWAITS_PROBED_ACK;
	return true;
}

/*
 * A remote peer that answers nobody may only have lost its core, and probes must not overflow its
 * queue. For the same reason there is only one to a timeout under overload.
 */
static void probe(struct qp *qp)
{
	struct destination *destination = qp->destination;
	uint64_t now_ns = qp->transport->now_ns;
	uint64_t delay_ns = MAX(next_probe_delay_ns(qp), PROBE_MIN_LOSSY_NS / 4);
	bool shared = !qp->path.local && destination->answered_ns <= qp->requester.quiet_since_ns;

	qp->requester.probe_at_ns = now_ns + delay_ns;
	if ((shared && now_ns < destination->next_probe_ns) ||
	    destination_is_late(destination, now_ns) ||
	    (egress_is_overloaded(qp->egress, now_ns) &&
	     qp->requester.silence == SILENCE_AWAITS_PROBE_ANSWER))
		return;
	if (!send_probe(qp))
		qp->requester.probe_at_ns = now_ns + MIN(delay_ns, check_interval_ns(qp));
	else if (shared)
		destination->next_probe_ns = now_ns + MIN(delay_ns, timeout_ns(qp)) / 4;
}

/* For how long the destination may answer nobody before it counts as silent. */
static uint64_t patience_ns(const struct qp *qp, uint64_t usual_ns)
{
	const struct destination *destination = qp->destination;

	return destination->silent_since_ns
		       ? usual_ns
		       : MAX(usual_ns,
			     2 * destination_stall_ns(destination, qp->transport->now_ns));
}

/*
 * Packets are overdue once the destination has answered one that was behind them, or has fallen
 * silent. Returns when to ask again, or NEVER.
 */
static uint64_t check_overdue(struct qp *qp)
{
	struct destination *destination = qp->destination;
	struct requester *requester = &qp->requester;
	uint64_t now_ns = qp->transport->now_ns;
	uint64_t since_ns = requester->quiet_since_ns;
	uint64_t attempt_ns = MIN(
		MAX(since_ns + timeout_ns(qp), requester->timeout_at_ns) - timeout_ns(qp), now_ns);
	uint64_t usual_ns = MIN(MAX(round_trip_bound_ns(qp), PROBE_MIN_NS), timeout_ns(qp));
	bool silent = now_ns >= MAX(since_ns, destination->answered_ns) + patience_ns(qp, usual_ns);

	if (requester->overdue)
		return NEVER;
	/* Room that is freed early would only be filled with more losses. */
	if ((egress_is_overloaded(qp->egress, now_ns) ||
	     destination_is_late(destination, now_ns)) &&
	    now_ns < requester->timeout_at_ns)
		return NEVER;
	if (now_ns < since_ns + usual_ns)
		return since_ns + usual_ns;
	/* Those ahead may be for queue pairs that are gone, and the count then takes long. */
	if (!silent && (int32_t)(destination->answers - requester->answers_due) <= 0 &&
	    destination->fresh_until_ns < attempt_ns + usual_ns)
		return now_ns + MAX(usual_ns, (now_ns - attempt_ns) / 2);
	if (silent && !destination->silent_since_ns)
		destination->silent_since_ns = now_ns;
	destination->unlimited_until_ns = now_ns + 2 * usual_ns;
	requester->overdue = true;
	requester_recharge(qp);
	return NEVER;
}

static bool deserves_extension(const struct qp *qp)
{
	const struct transport *transport = qp->transport;

	return qp->requester.extensions < EXTENSIONS_MAX &&
	       (transport->input_waits || transport->now_ns < transport->starved_until_ns ||
		destination_is_late(qp->destination, transport->now_ns));
}

/*
 * A local peer may have been stopped between reading a packet and answering it. Once it has also
 * read a probe that was sent after that, it has had its chance.
 */
static bool answer_is_late(const struct qp *qp)
{
	return qp->requester.overdue &&
	       (!qp->path.local || qp->requester.silence == SILENCE_AWAITS_PROBE_ANSWER);
}

/*
 * Each retry of a queue pair whose peer is gone holds a place in the window until it is overdue. If
 * the destination answers others, retries are spaced so as to leave those most of the places.
 */
static uint64_t retry_slot_ns(struct qp *qp)
{
	struct destination *destination = qp->destination;
	uint64_t now_ns = qp->transport->now_ns;
	uint64_t slot_ns = MAX(now_ns, destination->next_retry_ns);

	if (qp->requester.extensions > EXTENSIONS_MAX ||
	    destination->answered_ns + timeout_ns(qp) < now_ns)
		return now_ns;
	qp->requester.extensions = EXTENSIONS_MAX + 1;
	destination->next_retry_ns = slot_ns + RETRY_PLACE_NS / qp->egress->link->window;
	return slot_ns;
}

/* The responder is there, so the time starts again, and only a later probe can find it gone. */
static void heed_promise(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint64_t now_ns = qp->transport->now_ns;

	if (now_ns > MAX(requester->quiet_since_ns, qp->destination->answered_ns) + PROMISE_NS ||
	    !shown_promise_take(qp))
		return;
	restart_timeout(qp);
	requester->silence = SILENCE_AWAITS_PROBE_TIME;
	requester->probe_at_ns =
		now_ns + MAX(probe_delay_ns(qp), MIN(next_probe_delay_ns(qp), PROMISE_NS / 4));
}

/* Returns when the timer should fire next, or NEVER. */
static uint64_t review_silence(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint64_t now_ns = qp->transport->now_ns;
	uint64_t next_ns;

	if (packets_lie_unread(qp)) {
		/* A holder that is slow to send our packets is as slow to pass their answers on. */
		if (!qp->path.local)
			transport_note_delay(qp->transport, now_ns - requester->quiet_since_ns);
		restart_timeout(qp);
		next_ns = MAX(probe_delay_ns(qp), (now_ns - requester->quiet_since_ns) / 8);
		return now_ns + MIN(next_ns, CHECK_MAX_NS);
	}
	if (now_ns >= MIN(requester->probe_at_ns, requester->timeout_at_ns))
		heed_promise(qp);
	next_ns = check_overdue(qp);
	if (now_ns >= requester->timeout_at_ns) {
		bool late = answer_is_late(qp);

		if (!late || deserves_extension(qp)) {
			requester->extensions += late;
			requester->timeout_at_ns = now_ns + check_interval_ns(qp);
		} else if ((requester->timeout_at_ns = retry_slot_ns(qp)) <= now_ns) {
			requester->timed_out = true;
			recovery_time_out(qp);
			return NEVER;
		}
	}
	if (now_ns >= requester->probe_at_ns)
		probe(qp);
	return MIN(next_ns, MIN(MIN(requester->probe_at_ns, requester->timeout_at_ns),
				now_ns + MIN(check_interval_ns(qp), CHECK_MAX_NS)));
}

void silence_timer_fired(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	uint64_t next_ns;

	if (requester->state == REQUESTER_AWAITS_RNR_TIMER) {
		if (qp->transport->now_ns < requester->timeout_at_ns) {
			qp_wake_by(qp, requester->timeout_at_ns);
			return;
		}
		requester->state = REQUESTER_AWAITS_RESEND_ACK;
		requester_schedule(qp);
	}
	if (requester->next_psn == requester->unacked_psn)
		return;
	if (requester->silence == SILENCE_AWAITS_TIMER) {
		begin_silence(qp);
		silence_check_soon(qp);
	} else if (shown_ack_take(qp)) {
		silence_check_soon(qp);
	} else if ((next_ns = review_silence(qp)) != NEVER) {
		qp_wake_by(qp, next_ns);
	}
}

void transport_note_delay(struct transport *transport, uint64_t delay_ns)
{
	if (delay_ns > (UINT64_C(4096) << TIMEOUT_CODE_MIN) / 2)
		transport->starved_until_ns = transport->now_ns + STARVED_MEMORY_NS;
}
