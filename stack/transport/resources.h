/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Responder resources (IBTA 9.4): a READ, atomic or FLUSH is remembered so that its responses can
 * be sent in PSN order, and sent again for a duplicate request.
 */
#pragma once

#include "stack/transport/scheduler.h"

/* Before the first such request. False if memory has run out. */
COLD bool resources_allocate(struct qp *qp);
/* False if the peer has more in flight than it may. */
bool resources_have_room(const struct qp *qp);
/* `value` is a READ's address, or an atomic's result. */
void resources_add(struct qp *qp, const struct packet *request, uint32_t length, uint64_t value);
COLD void resources_replay(struct qp *qp, const struct packet *request);

bool responder_owes_responses(const struct qp *qp);
/* Sends at most `budget` pending responses, and after the last, the ACK or NAK that is owed. */
enum turn responder_take_turn(struct qp *qp, int32_t budget);
/* Asks for a turn again, after waiting for the rate limit. */
void responder_resume(struct qp *qp);
