/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A requester's timer: probes, and the timeout. A retry is spent only on packets that were really
 * sent, and whose answer is really late. So no time is counted while
 *
 *  - the queue pair has nothing in flight, and only waits for its turn;
 *  - its packets lie unread in the ring of a live process on this host;
 *  - such a process has promised its response: see shown_ack.h;
 *  - the destination is still answering the packets that were ahead of them; or
 *  - the destination answers nobody, but for less than twice a stall that it lately came back from.
 *
 * While this end is short of CPU, a timeout stretches to four times its length, which is the most
 * that the specification allows. overload.h and lateness.h have two more exceptions.
 */
#pragma once

#include "stack/transport/destination.h"
#include "stack/transport/overload.h"

/* Has the timer fire soon, since it notices progress and silence only when it does. */
void silence_check_soon(struct qp *qp);
void silence_start_watching(struct qp *qp);
void silence_make_first_checks(struct transport *transport, unsigned int most);
void silence_timer_fired(struct qp *qp);
COLD void silence_judge_probe(struct qp *qp);

/* Follows a turn that sent packets. `was_idle` says that it began with none in flight. */
static inline void silence_watch(struct qp *qp, bool was_idle)
{
	struct requester *requester = &qp->requester;

	if (was_idle)
		requester->silence = SILENCE_AWAITS_TIMER;
	if (unlikely(!timer_running(&requester->timer)) && !list_linked(&requester->unchecked))
		silence_start_watching(qp);
}

/* The peer has answered, and so dealt with this many packets. The caller recharges. */
static ALWAYS_INLINE void silence_end(struct qp *qp, uint32_t packets)
{
	struct requester *requester = &qp->requester;

	destination_note_answer(qp, packets);
	overload_on_answer(qp, packets);
	if (unlikely(requester->silence == SILENCE_AWAITS_PROBE_ANSWER))
		silence_judge_probe(qp);
	requester->silence = SILENCE_AWAITS_TIMER;
	requester->overdue = false;
	requester->timed_out = false;
}
