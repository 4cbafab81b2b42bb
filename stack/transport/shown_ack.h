/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * On the default link a responder writes each ACK that it owes to a word in the ring that brought
 * the request, before the receive can be polled. The packet may then be held, wait for room or
 * follow a READ's responses: if it never leaves, the requester finds the word after a silence.
 *
 * A ring leads to one block of QPNs, so every responder has a word of its own. It must outlast that
 * responder, and so it is the requester that clears it, before its PSN can mean another packet.
 *
 * A response to a READ or an atomic cannot be shown, and may wait long for its turn or in the ring.
 * So a second word promises it. The requester takes that, and its next probe has it given again.
 *
 * That word also says when the responder has been reset or destroyed. Its process may be stopped by
 * the time that a request comes, and one that lay unread would otherwise never time out.
 */
#pragma once

#include "stack/transport/qp.h"

/* A stale word is cleared each time that this many PSNs have been acknowledged. */
#define SHOWN_ACK_SWEEP_PSNS ((PSN_MASK + 1) / 4)

/* Never 0, since no connected queue pair has that number. */
static inline uint64_t shown_ack_word(uint32_t requester_qpn, uint32_t psn)
{
	return (uint64_t)requester_qpn << 32 | (psn & PSN_MASK);
}

static inline uint32_t shown_ack_requester(uint64_t word)
{
	return word >> 32 & QPN_MASK;
}

static ALWAYS_INLINE bool show_executed(struct qp *qp, size_t first_word)
{
	_Atomic uint64_t *words = qp->transport->shown_acks;

	if (!words || !qp->path.local || unlikely(qp->egress->link->injects_faults))
		return false;
	/* Pairs with the acquire in read_word(). */
	store_release(&words[first_word + qp->qpn % LINK_SHOWN_ACKS],
		      shown_ack_word(qp->attributes.dest_qp_num, qp->responder.expected_psn - 1));
	return true;
}

/* Shows all that the responder has executed. False if its link has no place for that. */
static ALWAYS_INLINE bool shown_ack_write(struct qp *qp)
{
	return show_executed(qp, 0);
}

static inline void shown_promise_write(struct qp *qp)
{
	show_executed(qp, LINK_SHOWN_ACKS);
}

/* `words` are those of a link from the requester's process. */
void shown_presence_write(const struct qp *qp, _Atomic uint64_t *words, bool is_present);

/* The rest are the requester's. Returns whether the word brought progress. */
bool shown_ack_take(struct qp *qp);
/* Returns whether a response that is awaited has been promised since the last call. */
bool shown_promise_take(struct qp *qp);
bool shown_responder_is_gone(const struct qp *qp);
/* Clears the word, unless it is surely for a packet in flight. */
COLD void shown_ack_sweep(struct qp *qp);
/* Copies the word out of the link. */
void shown_ack_save(struct qp *qp);

/* Follows a rise of `unacked_psn` by `packets`. */
static inline void shown_ack_on_progress(struct qp *qp, uint32_t packets)
{
	if (likely(qp->requester.unacked_psn % SHOWN_ACK_SWEEP_PSNS >= packets &&
		   !qp->doubts_shown_ack))
		return;
	shown_ack_sweep(qp);
	qp->doubts_shown_ack = false;
}
