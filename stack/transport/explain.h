/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Why a request failed or a packet was dropped, in one line of the log. Each call comes before the
 * queue pair acts on the failure, and works the cause out again, so the data path keeps no notes.
 * What ends in an error completion or an event is logged by default, and a drop at debug level.
 */
#pragma once

#include "stack/transport/qp.h"

/* The requester's oldest request is about to complete with `status`. */
COLD void explain_send_failure(struct qp *qp, enum ibv_wc_status status);

/* The responder refuses a request, as malformed or for its key. */
COLD void explain_invalid_request(struct qp *qp, const struct packet *packet, const char *cause);
COLD void explain_refused_access(struct qp *qp, const struct packet *packet);
/* The key or the memory of a READ went away while it was being answered. */
COLD void explain_abandoned_read(struct qp *qp, const struct responder_resource *resource);

/* The receive in use cannot take its message. It completes with `status`, unless it is kept. */
COLD void explain_receive_failure(struct qp *qp, const struct packet *packet,
				  enum ibv_wc_status status);

/* A queue pair drops a packet. `envelope` may be NULL. */
COLD void explain_drop(struct qp *qp, const struct packet *packet,
		       const struct envelope_view *envelope, enum counter cause);

/* A packet reaches no queue pair. `envelope` may be NULL. */
COLD void explain_stray(struct transport *transport, const struct packet *packet,
			const struct envelope_view *envelope, enum counter cause);

/* Counts a drop, and explains it. `envelope` may be NULL. */
static inline void qp_drop(struct qp *qp, const struct packet *packet,
			   const struct envelope_view *envelope, enum counter cause)
{
	qp_count(qp, cause);
	explain_drop(qp, packet, envelope, cause);
}
