/* SPDX-License-Identifier: BSD-3-Clause */
/* Queue pairs take turns on each link, so that none can starve another. */
#pragma once

#include "stack/transport/qp.h"

/* How a queue pair's turn on a link ended. */
enum turn {
	TURN_DONE, /* it has nothing that it may send */
	TURN_MORE,
	TURN_LINK_FULL,
};

/* The packets in one turn. */
#define TURN_PACKETS 32
/* Queues the requester's or the responder's `node` for a turn, unless it is queued. */
static inline void egress_enqueue(struct qp *qp, struct list *queue, struct list *node)
{
	if (list_linked(node))
		return;
	list_append(queue, node);
	egress_activate(qp->transport, qp->egress);
}

static inline bool requesters_may_send(const struct egress *egress)
{
	return !list_empty(&egress->requesters) && egress->in_flight < egress->link->window;
}
