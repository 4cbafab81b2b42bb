/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/shown_ack.h"

#include "stack/transport/completer.h"

static _Atomic uint64_t *find_word(const struct qp *qp)
{
	const struct link_reader *reader =
		qp->reliable && qp->path.local ? qp->egress->link->reader : NULL;

	return reader && reader->shown_acks
		       ? &reader->shown_acks[qp->attributes.dest_qp_num % LINK_SHOWN_ACKS]
		       : NULL;
}

/* Returns 0 unless it is for this requester. A lie does no more than a false ACK would. */
static uint64_t read_word(const struct qp *qp)
{
	_Atomic uint64_t *place = find_word(qp);
	/* Pairs with the release in shown_ack_write(). */
	uint64_t word = place ? load_acquire(place) : 0;

	return word == shown_ack_word(qp->qpn, (uint32_t)word) ? word : 0;
}

static bool is_stale(const struct qp *qp, uint64_t word)
{
	const struct requester *requester = &qp->requester;

	return psn_add((uint32_t)word, -requester->unacked_psn) >=
	       requester->high_psn - requester->unacked_psn;
}

bool shown_ack_take(struct qp *qp)
{
	uint64_t word = read_word(qp) ?: qp->requester.saved_ack;
	uint32_t unacked_psn = qp->requester.unacked_psn;

	if (word && !qp->doubts_shown_ack)
		completer_take_ack(qp, (uint32_t)word);
	return qp->requester.unacked_psn != unacked_psn;
}

static uint64_t absence_word(uint32_t requester_qpn, uint32_t responder_qpn)
{
	return UINT64_C(1) << 63 | shown_ack_word(requester_qpn, responder_qpn);
}

void shown_presence_write(const struct qp *qp, _Atomic uint64_t *words, bool is_present)
{
	_Atomic uint64_t *place = &words[LINK_SHOWN_ACKS + qp->qpn % LINK_SHOWN_ACKS];
	uint64_t absence = absence_word(qp->attributes.dest_qp_num, qp->qpn);

	if (is_present)
		atomic_compare_exchange_strong(place, &absence, 0);
	else
		*place = absence;
}

bool shown_responder_is_gone(const struct qp *qp)
{
	_Atomic uint64_t *ack = find_word(qp);

	return ack && ack[LINK_SHOWN_ACKS] == absence_word(qp->qpn, qp->attributes.dest_qp_num);
}

bool shown_promise_take(struct qp *qp)
{
	_Atomic uint64_t *ack = find_word(qp);
	uint64_t word = ack && qp->requester.reads_count ? load_relaxed(&ack[LINK_SHOWN_ACKS]) : 0;

	if (word != shown_ack_word(qp->qpn, (uint32_t)word) || is_stale(qp, word))
		return false;
	atomic_compare_exchange_strong(&ack[LINK_SHOWN_ACKS], &word, 0);
	return true;
}

void shown_ack_sweep(struct qp *qp)
{
	uint64_t word = read_word(qp);

	/* The responder may be writing a newer one. */
	if (word && (qp->doubts_shown_ack || is_stale(qp, word)))
		atomic_compare_exchange_strong(find_word(qp), &word, 0);
	if (qp->doubts_shown_ack || is_stale(qp, qp->requester.saved_ack))
		qp->requester.saved_ack = 0;
}

void shown_ack_save(struct qp *qp)
{
	uint64_t word = read_word(qp);

	if (word && !is_stale(qp, word))
		qp->requester.saved_ack = word;
}
