/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/selective.h"

#include <stdlib.h>

#include "stack/base/allocation.h"
#include "stack/transport/emit.h"
#include "stack/transport/recovery.h"
#include "stack/transport/requester.h"
#include "stack/transport/round_trip.h"
#include "stack/transport/scheduler.h"
#include "stack/transport/work.h"

void selective_agree(struct qp *qp)
{
	if (!qp->reliable || qp->transport->go_back_n)
		return;
	qp->selective_agreed = true;
	qp_count(qp, COUNTER_SELECTIVE_AGREED);
}

bool selective_prepare(struct qp *qp)
{
	struct reorder_pool *pool = &qp->transport->pool;

	if (qp->selective || !qp->selective_agreed)
		return qp->selective;
	qp->selective = round_calloc(1, sizeof(*qp->selective));
	if (!qp->selective)
		return false;
	reorder_init(&qp->selective->requests, pool);
	reorder_init(&qp->selective->rereads, pool);
	reorder_init(&qp->selective->responses, pool);
	return true;
}

void selective_clear(struct qp *qp)
{
	if (!qp->selective)
		return;
	selective_give_up(qp);
	reorder_clear(&qp->selective->requests);
	reorder_clear(&qp->selective->rereads);
	qp->selective->gap_open = false;
}

static void keep(struct qp *qp, struct reorder_queue *queue, const struct packet *packet)
{
	qp_count(qp, reorder_put(queue, packet, qp->transport->now_ns) ? COUNTER_SELECTIVE_KEPT
								       : COUNTER_SELECTIVE_NO_ROOM);
}

bool selective_keep_request(struct qp *qp, const struct packet *packet)
{
	struct selective *selective = qp->selective;

	if (psn_diff(packet->psn, qp->responder.expected_psn) >= SELECTIVE_SPAN)
		return false;
	keep(qp, &selective->requests, packet);
	if (!selective->gap_open || psn_diff(packet->psn, selective->seen_end) >= 0)
		selective->seen_end = psn_add(packet->psn, 1);
	selective->gap_open = true;
	return true;
}

bool selective_send_report(struct qp *qp)
{
	const struct selective *selective = qp->selective;
	const struct packet packet = {
		.opcode = OPCODE_SELECTIVE_NAK,
		.payload_length = sizeof(struct selective_report),
		.qpn = qp->attributes.dest_qp_num,
		.psn = qp->responder.expected_psn,
		.selective = true,
		.syndrome = SYNDROME_NAK_SEQUENCE,
		.msn = qp->responder.msn,
	};
	const struct selective_report report = {htobe32(selective->seen_end),
						selective->requests.psns};
	struct emission emission;
	uint8_t *payload = emit_begin(&emission, qp, &qp->path, &packet);

	if (!payload)
		return false;
	memcpy(payload, &report, sizeof(report));
	emit_end(&emission, qp);
	return true;
}

static uint32_t later_of(uint32_t psn, uint32_t other)
{
	return psn_before(psn, other) ? other : psn;
}

void selective_forget_resends(struct qp *qp)
{
	struct selective *selective = qp->selective;

	selective->response_sweep = selective->request_sweep = qp->requester.unacked_psn;
	selective->resends_oldest = selective->resends_made;
}

void selective_note_answered(struct qp *qp, uint32_t end, const struct packet *packet)
{
	struct selective *selective = qp->selective;
	struct requester *requester = &qp->requester;

	if (!requester_is_repairing(qp)) {
		requester->state = REQUESTER_AWAITS_REPAIR;
		selective->executed_end = selective->reported_end = requester->unacked_psn;
		selective_forget_resends(qp);
		selective->paid_resends = selective->resends_made;
		if (selective->paid_psn - requester->unacked_psn >
		    requester->high_psn - requester->unacked_psn)
			selective->paid_psn = requester->unacked_psn;
	}
	selective->executed_end = later_of(selective->executed_end, end);
	if (packet)
		keep(qp, &selective->responses, packet);
}

void selective_note_report(struct qp *qp, uint32_t psn, const struct packet *report)
{
	struct selective *selective = qp->selective;
	const uint8_t *at = report->payload;
	uint32_t reach = psn_add(take32(&at), -psn);

	selective_note_answered(qp, psn, NULL);
	/* A report that was overtaken by a newer one must not undo it. */
	if (reach > qp->requester.high_psn - psn || psn != selective->executed_end ||
	    psn_before(psn + reach, selective->reported_end))
		return;
	selective->reported_end = psn + reach;
	memcpy(&selective->reported, at, sizeof(selective->reported));
}

void selective_give_up(struct qp *qp)
{
	if (requester_is_repairing(qp))
		qp->requester.state = REQUESTER_AWAITS_ACK;
	qp->requester.passed = 0;
	reorder_clear(&qp->selective->responses);
}

void selective_review(struct qp *qp)
{
	struct selective *selective = qp->selective;
	struct requester *requester = &qp->requester;

	selective->executed_end = later_of(selective->executed_end, requester->unacked_psn);
	selective->reported_end = later_of(selective->reported_end, selective->executed_end);
	requester->passed = MIN(selective->reported_end - requester->unacked_psn,
				requester->next_psn - requester->unacked_psn);
	if (selective->reported_end == requester->unacked_psn)
		selective_give_up(qp);
	else
		scheduler_add_requester(qp);
	requester_recharge(qp);
	round_trip_on_answer(qp, requester->unacked_psn + requester->passed);
}

/* Before `executed_end` a PSN is missing if its response is. From there on, if its request is. */
static bool is_missing(const struct qp *qp, uint32_t psn)
{
	const struct selective *selective = qp->selective;

	if (psn - qp->requester.unacked_psn >= qp->requester.passed)
		return false;
	if (psn_before(psn, selective->executed_end))
		return !psn_set_has(&selective->responses.psns, psn) &&
		       work_is(requester_work_at(qp, psn), WORK_AWAITS_RESPONSE);
	return !psn_set_has(&selective->reported, psn) && psn == requester_request_start(qp, psn);
}

/* The caller has made room in `resends`, if need be by taking the oldest out afterwards. */
static enum turn send_again(struct qp *qp, uint32_t psn, bool paid, int32_t *budget)
{
	struct selective *selective = qp->selective;

	if (!is_missing(qp, psn))
		return TURN_DONE;
	if (*budget <= 0)
		return TURN_MORE;
	if (!requester_resend(qp, psn, psn_before(psn, selective->executed_end)))
		return TURN_LINK_FULL;
	--*budget;
	selective->resends[selective->resends_made++ % RESENDS_MAX] =
		(struct resend){psn, qp->requester.next_psn};
	if (!paid && recovery_note_repair(qp)) {
		selective->paid_psn = qp->requester.high_psn;
		selective->paid_resends = selective->resends_made;
	}
	return TURN_DONE;
}

/* A resend has either arrived or been lost again, once any packet sent after it has arrived. */
static uint32_t first_undecided(const struct qp *qp)
{
	const struct selective *selective = qp->selective;
	uint32_t end = selective->resends_made;

	for (; end != selective->resends_oldest; end--) {
		const struct resend *resend = &selective->resends[(end - 1) % RESENDS_MAX];

		if (psn_before(resend->followed_by, selective->reported_end) ||
		    !is_missing(qp, resend->psn))
			break;
	}
	return end;
}

static enum turn sweep(struct qp *qp, uint32_t *psn, uint32_t start, uint32_t end, int32_t *budget)
{
	const struct selective *selective = qp->selective;

	for (*psn = later_of(*psn, start);
	     psn_before(*psn, end) &&
	     selective->resends_made - selective->resends_oldest < RESENDS_MAX;
	     ++*psn) {
		enum turn turn =
			send_again(qp, *psn, psn_before(*psn, selective->paid_psn), budget);

		if (turn != TURN_DONE)
			return turn;
	}
	return TURN_DONE;
}

static enum turn send_missing(struct qp *qp, uint32_t undecided, int32_t *budget)
{
	struct selective *selective = qp->selective;
	enum turn turn;

	for (uint32_t *oldest = &selective->resends_oldest; *oldest != undecided; ++*oldest) {
		turn = send_again(qp, selective->resends[*oldest % RESENDS_MAX].psn,
				  (int32_t)(*oldest - selective->paid_resends) < 0, budget);
		if (turn != TURN_DONE)
			return turn;
	}
	turn = sweep(qp, &selective->response_sweep, qp->requester.unacked_psn,
		     selective->executed_end, budget);
	if (turn != TURN_DONE)
		return turn;
	return sweep(qp, &selective->request_sweep, selective->executed_end,
		     selective->reported_end, budget);
}

/* Resends go ahead of new packets, but no more than a window of them is ever on the way. */
enum turn selective_repair(struct qp *qp, int32_t *budget)
{
	const struct selective *selective = qp->selective;
	uint32_t undecided = first_undecided(qp);
	int32_t room = (int32_t)(qp->requester.window - (selective->resends_made - undecided));
	bool window_binds = room <= *budget;
	enum turn turn;

	*budget = MAX(MIN(*budget, room), 0);
	turn = send_missing(qp, undecided, budget);
	return turn == TURN_MORE && window_binds ? TURN_DONE : turn;
}
