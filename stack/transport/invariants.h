/* SPDX-License-Identifier: BSD-3-Clause */
/* What holds of a queue pair between any two events: a packet, a turn, a timer or a transition. */
#pragma once

#include "stack/base/invariant.h"
#include "stack/transport/qp.h"

static inline void requester_check_invariants(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	UNUSED uint32_t outstanding = requester->next_psn - requester->unacked_psn;

	INVARIANT(requester->next - requester->done <= requester->fresh - requester->done);
	INVARIANT(requester->fresh - requester->done <=
		  load_relaxed(&qp->send_queue.posted) - requester->done);
	INVARIANT(outstanding <= requester->high_psn - requester->unacked_psn);
	INVARIANT(requester->passed <= outstanding);
	INVARIANT(!requester->passed || requester_is_repairing(qp));
	INVARIANT(requester->charged == (requester->overdue ? 0 : outstanding - requester->passed));
	INVARIANT(!requester->charged ||
		  requester->charged <= qp->destination->in_flight[requester->lane]);
	INVARIANT(requester->reads_count <= LIMIT_READS);
	/* No packet is in flight without something that would notice its loss. */
	INVARIANT(!outstanding || timer_running(&requester->timer) ||
		  list_linked(&requester->unchecked));
}

static inline void responder_check_invariants(const struct qp *qp)
{
	UNUSED const struct responder *responder = &qp->responder;

	INVARIANT(responder->expected_psn <= PSN_MASK);
	INVARIANT(!responder->resources_pending || responder->resources);
	INVARIANT(!responder->ack_held || (responder->syndrome && list_linked(&responder->node)));
	INVARIANT(responder->message != IS_SEND || responder->has_receive ||
		  qp->attributes.qp_state == IBV_QPS_ERR);
	INVARIANT(responder->message != IS_WRITE || responder->offset <= responder->write_length ||
		  qp->attributes.qp_state == IBV_QPS_ERR);
}

static inline void qp_check_invariants(const struct qp *qp)
{
	requester_check_invariants(qp);
	responder_check_invariants(qp);
}
