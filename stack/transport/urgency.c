/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/urgency.h"

#include "stack/transport/cq.h"
#include "stack/transport/qp.h"

#define QPS_LOOKED_AT 64
/* With more in flight, the program may be waiting for room in its send queue. */
#define REQUESTS_LOOKED_AT 4

static bool will_raise_event(const struct qp *qp)
{
	if (load_relaxed(&qp->created.send_cq->arming) == CQ_DISARMED)
		return false;
	for (uint32_t index = qp->requester.done; index != qp->requester.next; index++)
		if (send_queue_at(&qp->send_queue, index)->flags & IBV_SEND_SIGNALED)
			return true;
	return false;
}

static enum urgency urgency_of(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;

	if (qp->attributes.qp_state != IBV_QPS_RTS)
		return URGENCY_RESULT;
	if (requester->next != load_relaxed(&qp->send_queue.posted) ||
	    !list_empty(&qp->destination->waiting[LANE_SHORT]) ||
	    !list_empty(&qp->destination->waiting[LANE_BULK]) || qp->responder.resources_pending)
		return URGENCY_POSTS;
	if (requester->next == requester->done)
		return URGENCY_NONE;
	return !qp->path.local || requester->lossy_packets ||
			       requester->next - requester->done > REQUESTS_LOOKED_AT ||
			       will_raise_event(qp)
		       ? URGENCY_RESULT
		       : URGENCY_NONE;
}

/* Every queue pair with packets in flight is among the unchecked, or has its timer running. */
enum urgency transport_urgency(const struct transport *transport)
{
	enum urgency most = URGENCY_NONE;
	uint32_t looks = transport->timers.count;

	list_for_each(node, &transport->active_egresses)
		if (egress_has_waiters(container_of(node, struct egress, node)))
			return URGENCY_POSTS;
	if (looks > QPS_LOOKED_AT)
		return URGENCY_POSTS;
	for (uint32_t place = 1; place <= transport->timers.count; place++) {
		enum urgency next = urgency_of(
			container_of(transport->timers.heap[place], struct qp, requester.timer));

		most = MAX(most, next);
	}
	list_for_each(node, &transport->unchecked) {
		enum urgency next = urgency_of(container_of(node, struct qp, requester.unchecked));

		if (++looks > QPS_LOOKED_AT)
			return URGENCY_POSTS;
		most = MAX(most, next);
	}
	return most;
}
