/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Many senders can overflow one port though each keeps within its windows, until even the resends
 * to live peers are lost for whole timeouts. A queue pair that is answered after a timeout is the
 * proof. The egress then limits all that it has in flight, halving that at each such proof and
 * raising it by a packet a round trip. While the proofs keep coming, a timeout says little about a
 * peer, and so spends no retry, up to a limit.
 */
#pragma once

#include "stack/transport/qp.h"

/* The queue pair has been answered after a timeout. */
COLD void overload_note_proof(struct qp *qp);
/* It has timed out. Returns whether that spends no retry. */
bool overload_excuses_timeout(struct qp *qp);
void overload_raise_limit(struct egress *egress, uint32_t packets);

static inline bool egress_is_overloaded(const struct egress *egress, uint64_t now_ns)
{
	return now_ns < egress->overloaded_until_ns;
}

static inline void overload_on_answer(struct qp *qp, uint32_t packets)
{
	if (unlikely(qp->requester.timed_out))
		overload_note_proof(qp);
	else if (unlikely(qp->egress->limit != EGRESS_NO_LIMIT))
		overload_raise_limit(qp->egress, packets);
}
