/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/migration.h"

#include <stdlib.h>

#include "stack/transport/ack.h"
#include "stack/transport/invariants.h"
#include "stack/transport/requester.h"
#include "stack/transport/resources.h"
#include "stack/transport/selective.h"
#include "stack/transport/zero_copy.h"

#define COMPLETIONS_SEARCHED 1024

/* Each engine has its own ring, so later completions could be polled ahead of these. */
static bool may_have_completions(const struct qp *qp, const struct cq *cq)
{
	const struct cq_ring *ring = cq ? &cq->rings[qp->transport->index] : NULL;
	/* Pairs with the release in cq_take(). */
	uint32_t at = ring ? load_acquire(&ring->consumed) : 0;

	if (!ring || ring->filled - at > COMPLETIONS_SEARCHED)
		return ring;
	for (; at != ring->filled; at++)
		if (ring->entries[at & (cq->attributes.depth - 1)].qpn == qp->qpn)
			return true;
	return false;
}

enum mobility qp_mobility(const struct qp *qp)
{
	enum ibv_qp_state state = qp->attributes.qp_state;

	if ((state != IBV_QPS_RTR && state != IBV_QPS_RTS) || qp->service == SERVICE_UD ||
	    qp->path.local)
		return QP_MUST_STAY;
	/* Nothing tells when a UC packet has left its queue; or which queues XRC has completed on.
	 */
	if ((!qp->reliable && qp->requester.high_psn != qp->attributes.sq_psn) ||
	    (qp->created.xrcd && qp->responder.msn))
		return QP_MUST_STAY;
	/* What it keeps past a gap is in the old transport's pool. */
	if (requester_is_repairing(qp) || (qp->selective && qp->selective->gap_open))
		return QP_MUST_STAY;
	return responder_owes_responses(qp) || may_have_completions(qp, qp->created.send_cq) ||
			       may_have_completions(qp, qp->created.receive_cq)
		       ? QP_CAN_MOVE_SOON
		       : QP_CAN_MOVE;
}

static void leave(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	zero_copy_recall(qp);
	selective_clear(qp);
	free(qp->selective);
	qp->selective = NULL;
	if (qp->responder.ack_held)
		ack_release(qp, false);
	list_remove(&qp->responder.node);
	list_remove(&requester->node);
	list_remove(&requester->unchecked);
	timer_stop(&qp->transport->timers, &requester->timer);
	scheduler_charge(qp, 0);
	destination_close(qp);
}

/* The timer fires at once, and finds out again whatever it was waiting for. */
static void arrive(struct qp *qp, struct egress *uplink)
{
	struct requester *requester = &qp->requester;

	qp->egress = uplink;
	qp->destination = destination_open(qp);
	requester->moved = requester->unacked_psn != requester->high_psn;
	requester->silence = SILENCE_AWAITS_TIMER;
	requester_recharge(qp);
	qp_wake_by(qp, qp->transport->now_ns);
	requester_schedule(qp);
	responder_resume(qp);
}

void qp_move(struct qp *qp, struct transport *to, struct egress *uplink)
{
	bool connected = qp->egress;

	if (connected)
		leave(qp);
	/* Other threads read it, to learn which engine to take. */
	__atomic_store_n(&qp->transport, to, __ATOMIC_RELAXED);
	if (connected)
		arrive(qp, uplink);
	qp_check_invariants(qp);
}
