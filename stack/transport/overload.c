/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/overload.h"

#include "stack/transport/lateness.h"

#define LIMIT_MIN_PACKETS 4
#define OVERLOAD_MEMORY_NS SECOND

/*
 * Only a silence that began after the last cut says that the cut was not enough. A peer that had
 * only stalled causes one cut too, so it takes a second to count as overload.
 */
void overload_note_proof(struct qp *qp)
{
	struct egress *egress = qp->egress;
	uint64_t since_ns = qp->requester.quiet_since_ns;
	uint64_t now_ns = qp->transport->now_ns;

	qp->requester.overload_excuses = 0;
	if (qp->path.local)
		return;
	egress->excused_until_ns = now_ns + OVERLOAD_MEMORY_NS;
	if (since_ns <= egress->limit_cut_ns)
		return;
	if (since_ns - egress->limit_cut_ns < OVERLOAD_MEMORY_NS)
		egress->overloaded_until_ns = now_ns + OVERLOAD_MEMORY_NS;
	egress->limit = MAX(MIN(egress->limit, egress->link->window) / 2, LIMIT_MIN_PACKETS);
	egress->limit_cut_ns = now_ns;
}

bool overload_excuses_timeout(struct qp *qp)
{
	uint64_t silent_since_ns = qp->destination->silent_since_ns;
	uint64_t now_ns = qp->transport->now_ns;

	if (now_ns >= qp->egress->excused_until_ns ||
	    qp->requester.overload_excuses == EXCUSES_MAX ||
	    (silent_since_ns && now_ns > silent_since_ns + SILENCE_EXCUSED_NS))
		return false;
	qp->requester.overload_excuses++;
	return true;
}

void overload_raise_limit(struct egress *egress, uint32_t packets)
{
	egress->limit_credit += packets;
	if (egress->limit_credit < egress->limit)
		return;
	egress->limit_credit = 0;
	if (++egress->limit > egress->link->window)
		egress->limit = EGRESS_NO_LIMIT;
}
