/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * ACKs and NAKs. The responder only notes that it owes one, and at its next turn one packet covers
 * every request so far. So ACKs coalesce under load.
 *
 * When the application replies to each message, the ACK is held briefly and leaves with that reply.
 * The peer's send completion then keeps it polling until the reply is there. Each time that no
 * reply comes, the number of ACKs that are sent at once before the next try is doubled.
 *
 * On the default link it is also shown in shared memory: see shown_ack.h.
 */
#pragma once

#include "stack/transport/qp.h"

/* Queues the responder for a turn, which also ends any hold. */
void responder_schedule(struct qp *qp);
/* Only the ACK of a message's last packet may be held. */
void ack_owe(struct qp *qp, bool message_ended);
void ack_owe_nak(struct qp *qp, uint8_t syndrome);
/* Owes a fatal NAK for `expected_psn`. `report` raises an event, for when no completion tells. */
COLD void ack_refuse(struct qp *qp, uint8_t syndrome, bool report);
/* Lets a held ACK go. `replied` says whether the application's reply came in time. */
void ack_release(struct qp *qp, bool replied);
/* The held ACK has left with a reply, outside a turn. */
void ack_note_held_sent(struct qp *qp);
COLD void ack_hurry_responses(struct qp *qp);

/*
 * A receive is completing, and the program may end once it has polled that. No ACK counts before
 * the responses to earlier READs and atomics, so for a local peer those do not wait for turns.
 */
static inline void ack_note_receive(struct qp *qp)
{
	if (unlikely(qp->responder.resources_pending) && qp->path.local)
		ack_hurry_responses(qp);
}
