/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/lateness.h"

#include <search.h>

#include "stack/transport/congestion.h"

/* No round takes this long unless the thread has lost its core. */
#define GAP_MIN_NS (500 * MICROSECOND)
#define NOTICE_INTERVAL_NS (4 * LATE_NS)
/* Several intervals, since the sender of notices is short of CPU, and they can be lost. */
#define NOTICE_MEMORY_NS (500 * MILLISECOND)
#define MEMBERS_TRIED 16
/* How many excuses one timeout takes while our packets get through to the process's neighbours. */
#define EXCUSES_IF_REACHED 8
/* A duplicate that comes this long after the answer is believed, even if input has never ceased. */
#define DUPLICATE_DOUBTED_NS SECOND

/* Its queue pairs speak in turn, since the peer of any one may be gone. */
static void send_notice(const void *node, VISIT visit, void *context UNUSED)
{
	struct destination *destination = *(struct destination *const *)node;

	for (unsigned int i = 0; i < MEMBERS_TRIED && (visit == postorder || visit == leaf); i++) {
		struct qp *qp = container_of(destination->members.next, struct qp, member);

		list_remove(&qp->member);
		list_append(&destination->members, &qp->member);
		if (qp->attributes.qp_state != IBV_QPS_ERR) {
			if (congestion_send_cnp(qp, true))
				qp_count(qp, COUNTER_LATE_SENT);
			return;
		}
	}
}

void lateness_announce(struct transport *transport, struct egress *port)
{
	if (transport->now_ns < port->next_notice_ns)
		return;
	port->next_notice_ns = transport->now_ns + NOTICE_INTERVAL_NS;
	twalk_r(port->remote, send_notice, NULL);
}

/* Counts the time that the engine has been kept from its work, since it last found none. */
void lateness_count_gap(struct transport *transport, struct egress *port)
{
	uint64_t gap_ns = transport->now_ns - transport->worked_ns;

	if (!transport->worked_ns)
		transport->kept_ns = 0;
	else if (gap_ns < GAP_MIN_NS)
		transport->kept_ns -= MIN(gap_ns, transport->kept_ns);
	else
		transport->kept_ns = MIN(transport->kept_ns + gap_ns, 2 * LATE_NS);
	transport->worked_ns = transport->now_ns;
	if (transport->kept_ns >= LATE_NS)
		lateness_announce(transport, port);
}

static void extend(struct destination *destination, bool reached, uint64_t now_ns)
{
	if (reached && destination->silent_since_ns &&
	    now_ns > destination->silent_since_ns + SILENCE_EXCUSED_NS)
		return;
	destination->host_reached = reached;
	destination->swamped &= destination_is_late(destination, now_ns);
	destination->late_until_ns = now_ns + NOTICE_MEMORY_NS;
}

/* One process has a destination for each of its blocks, and the host's others are as short of CPU.
 */
void lateness_hear(struct qp *qp)
{
	struct destination *destination = qp->destination;
	uint64_t now_ns = qp->transport->now_ns;
	uint64_t excused_ns = qp->egress->excused_until_ns;
	/* It answers, and has lately needed no timeout for that: see overload.h. */
	bool reached = destination->answered_ns &&
		       now_ns < destination->answered_ns + NOTICE_MEMORY_NS &&
		       (!excused_ns || now_ns > excused_ns + SILENCE_EXCUSED_NS);

	qp_count(qp, COUNTER_LATE_HEARD);
	qp->requester.excuses = 0;
	destination->own_notice_ns = now_ns;
	if (destination->silent_since_ns)
		destination->silent_since_ns = now_ns;
	if (!list_linked(&qp->member) ||
	    destination->late_until_ns + LATE_NS > now_ns + NOTICE_MEMORY_NS)
		return;
	extend(destination, reached, now_ns);
	list_for_each(node, &destination->same_host)
		extend(container_of(node, struct destination, same_host), reached, now_ns);
}

bool lateness_excuses_timeout(struct qp *qp)
{
	struct destination *destination = qp->destination;
	uint64_t now_ns = qp->transport->now_ns;

	/* One that was short of CPU may by now have none even for notices. */
	if (destination->own_notice_ns && destination->silent_since_ns)
		destination->late_until_ns =
			MAX(destination->late_until_ns,
			    MIN(now_ns + NOTICE_MEMORY_NS,
				destination->own_notice_ns + SILENCE_EXCUSED_NS));
	destination->swamped = destination_is_late(destination, now_ns);
	if (!destination->swamped || qp->requester.excuses >= EXCUSES_MAX)
		return false;
	qp->requester.excuses += destination->host_reached ? EXCUSES_IF_REACHED : 1;
	qp->requester.retries = 0;
	return true;
}

/* Only a peer that understands notices can afford to be ignored. */
bool lateness_explains_duplicate(const struct qp *qp, uint64_t answered_ns)
{
	const struct transport *transport = qp->transport;

	return qp->selective_agreed && qp->egress->next_notice_ns &&
	       transport->now_ns < qp->egress->next_notice_ns + NOTICE_MEMORY_NS &&
	       answered_ns >= transport->input_since_ns &&
	       transport->now_ns < answered_ns + DUPLICATE_DOUBTED_NS;
}
