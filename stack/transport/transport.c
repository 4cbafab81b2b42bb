/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/transport.h"

#include "stack/transport/ack.h"
#include "stack/transport/congestion.h"
#include "stack/transport/invariants.h"
#include "stack/transport/resources.h"
#include "stack/transport/scheduler.h"
#include "stack/transport/silence.h"

/* A crowd's timers come due together, and must not keep the engine from its links. */
#define TIMERS_PER_ROUND 512

void transport_init(struct transport *transport, unsigned int index)
{
	transport->index = index;
	list_init(&transport->active_egresses);
	list_init(&transport->referring);
	list_init(&transport->held_acks);
	list_init(&transport->unchecked);
	transport->first_check_ns = NEVER;
	reorder_pool_init(&transport->pool);
}

void transport_free(struct transport *transport)
{
	timers_free(&transport->timers);
	reorder_pool_free(&transport->pool);
}

void transport_release_acks(struct transport *transport)
{
	list_for_each(node, &transport->held_acks)
		ack_release(container_of(node, struct qp, responder.node), false);
}

/* Pacing and recovery share a queue pair's one timer, so each may be called before its time. */
static NOINLINE void wake(struct qp *qp)
{
	transport_note_delay(qp->transport, qp->transport->now_ns - qp->requester.timer.due_ns);
	silence_timer_fired(qp);
	if (congestion_on_timer(qp)) {
		scheduler_add_requester(qp);
		responder_resume(qp);
	}
	qp_check_invariants(qp);
}

void transport_show_deferred(struct transport *transport)
{
	while (transport->unpublished)
		transport->unpublished = cq_publish_deferred(transport->unpublished);
}

void transport_expire(struct transport *transport)
{
	unsigned int left = TIMERS_PER_ROUND;
	struct timer *timer;

	if (!list_empty(&transport->held_acks) && transport->held_until_ns <= transport->now_ns)
		transport_release_acks(transport);
	if (unlikely(transport->first_check_ns <= transport->now_ns))
		silence_make_first_checks(transport, TIMERS_PER_ROUND);
	while (unlikely(timer = timers_pop(&transport->timers, transport->now_ns))) {
		wake(container_of(timer, struct qp, requester.timer));
		if (!--left) {
			transport->first_check_ns = 0;
			return;
		}
	}
}

uint64_t transport_deadline(const struct transport *transport)
{
	uint64_t deadline = MIN(timers_next_ns(&transport->timers), transport->first_check_ns);

	if (!list_empty(&transport->held_acks))
		deadline = MIN(deadline, transport->held_until_ns);
	list_for_each(node, &transport->active_egresses) {
		const struct egress *egress = container_of(node, struct egress, node);

		if (egress_may_send_requests(egress) || !list_empty(&egress->acks) ||
		    !list_empty(&egress->responders))
			deadline = MIN(deadline, egress->retry_ns);
		deadline = MIN(deadline, egress->flush_ns);
	}
	return deadline;
}
