/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/queues.h"

#include <inttypes.h>

#include "stack/base/fork.h"
#include "stack/check/finding.h"

/* The most that Marvell's cards take. Broadcom's take 96. */
#define COMMON_INLINE_BYTES 256

static struct spinlock lock;
static struct interval *numbers;
static struct checked_qp *last_found;

void queues_lock(void)
{
	spin_lock(&lock);
}

void queues_unlock(void)
{
	spin_unlock(&lock);
}

static void note_qp(struct interval *interval, void *context UNUSED)
{
	last_found = container_of(interval, struct checked_qp, by_number);
}

static struct checked_qp *find_qp(uint32_t qpn)
{
	if (likely(last_found && last_found->qpn == qpn))
		return last_found;
	last_found = NULL;
	intervals_visit(numbers, (struct span){qpn, qpn + 1}, note_qp, NULL);
	return last_found;
}

static void owe(struct checked_cq *cq, uint32_t now, uint32_t before)
{
	if (cq)
		store_relaxed(&cq->owed, load_relaxed(&cq->owed) + now - before);
}

static void judge_room(struct checked_cq *cq, uint32_t needed, const char *what)
{
	if (!cq || likely(needed <= (uint32_t)*cq->depth) || load_relaxed(&cq->excused))
		return;
	cq->excused = true;
	finding_report((struct finding){.kind = CHECK_CQ_SIZE},
		       "a completion queue of %d entries serves %u %s, so it overruns if the "
		       "program polls late: make it as large as its queues together",
		       *cq->depth, needed, what);
}

static void judge_owed(struct checked_cq *cq)
{
	if (cq)
		judge_room(cq, load_relaxed(&cq->owed), "outstanding requests");
}

/* These ask the device for its limits, and probe it with queue pairs that they never use. */
static bool called_by_framework(void)
{
	struct trace now;

	trace_take(&now);
	return trace_is_of_framework(&now);
}

static COLD void report_inline(struct checked_qp *qp, uint64_t bytes)
{
	qp->inline_reported = true;
	if (!called_by_framework())
		finding_report((struct finding){.kind = CHECK_INLINE},
			       "%" PRIu64
			       " bytes of inline data are asked for: few cards but NVIDIA's "
			       "take more than 256, and some take only 96",
			       bytes);
}

static void judge_inline(struct checked_qp *qp, uint64_t bytes)
{
	if (unlikely(bytes > COMMON_INLINE_BYTES) && !qp->inline_reported)
		report_inline(qp, bytes);
}

static void judge_queue(struct checked_cq *cq, uint32_t depth, const char *what)
{
	if (cq && depth > (uint32_t)*cq->depth && !called_by_framework())
		judge_room(cq, depth, what);
}

static void join_srq(struct checked_srq *srq, struct checked_cq *cq)
{
	owe(srq->cq, 0, srq->receives.outstanding);
	srq->cq = !srq->users++ || srq->cq == cq ? cq : NULL;
	owe(srq->cq, srq->receives.outstanding, 0);
	judge_owed(srq->cq);
}

void checked_qp_add(struct checked_qp *qp, const struct ibv_qp_cap *asked, bool signal_all)
{
	qp->by_number.span = (struct span){qp->qpn, qp->qpn + 1};
	qp->send_depth = asked->max_send_wr;
	qp->sends.reported = !finding_is_wanted(CHECK_CHANGED);
	receives_init(&qp->receives, false);
	qp->sends.receives = qp->srq ? &qp->srq->receives : &qp->receives;
	intervals_add(&numbers, &qp->by_number);
	if (qp->srq)
		join_srq(qp->srq, qp->receive_cq);
	else
		judge_queue(qp->receive_cq, asked->max_recv_wr, "receives of this queue pair");
	if (signal_all)
		judge_queue(qp->send_cq, asked->max_send_wr, "signalled sends of this queue pair");
	judge_inline(qp, asked->max_inline_data);
}

void checked_srq_forget(struct checked_srq *srq)
{
	owe(srq->cq, 0, srq->receives.outstanding);
	receives_forget(&srq->receives);
}

void checked_qp_forget(struct checked_qp *qp)
{
	owe(qp->send_cq, 0, qp->sends.completions);
	sends_forget(&qp->sends);
	owe(qp->receive_cq, 0, qp->receives.outstanding);
	receives_forget(&qp->receives);
	if (qp->srq)
		checked_srq_forget(qp->srq);
}

void checked_qp_remove(struct checked_qp *qp)
{
	checked_qp_forget(qp);
	if (qp->srq && !--qp->srq->users)
		qp->srq->cq = NULL;
	intervals_remove(&numbers, &qp->by_number);
	last_found = NULL;
}

void checked_qp_send(struct checked_qp *qp, const struct checked_send *send,
		     const struct post_site *site)
{
	const uint32_t gathering = 1U << IBV_WR_SEND | 1U << IBV_WR_SEND_WITH_IMM |
				   1U << IBV_WR_SEND_WITH_INV | 1U << IBV_WR_RDMA_WRITE |
				   1U << IBV_WR_RDMA_WRITE_WITH_IMM;
	bool gathers = send->opcode < 32 && gathering >> send->opcode & 1;
	bool inlined = send->flags & IBV_SEND_INLINE;
	bool signalled = send->flags & IBV_SEND_SIGNALED;
	uint32_t before = qp->sends.completions;

	sends_add(&qp->sends, send->wr_id, send->sges, gathers && !inlined ? send->sge_count : 0,
		  signalled, site);
	owe(qp->send_cq, qp->sends.completions, before);
	qp->unsignalled = signalled ? 0 : qp->unsignalled + 1;
	judge_inline(qp, gathers ? send->inline_bytes : 0);
}

void checked_qp_retract(struct checked_qp *qp, uint32_t first_refused, uint32_t unsignalled)
{
	uint32_t before = qp->sends.completions;

	sends_retract(&qp->sends, first_refused);
	owe(qp->send_cq, qp->sends.completions, before);
	qp->unsignalled = unsignalled;
}

void checked_qp_judge(struct checked_qp *qp)
{
	judge_owed(qp->send_cq);
	if (likely(qp->unsignalled < MAX(qp->send_depth, 1)) || qp->stall_reported)
		return;
	qp->stall_reported = true;
	finding_report(
		(struct finding){.kind = CHECK_UNSIGNALLED},
		"%u requests in a row on qp %#x are unsignalled, which fills its max_send_wr. "
		"Only a polled completion frees a slot: signal at least one in every %u",
		qp->unsignalled, qp->qpn, qp->send_depth);
}

void checked_receive(struct receive_records *receives, struct checked_cq *cq,
		     const struct ibv_recv_wr *request, const struct post_site *site)
{
	receives_add(receives, request, site);
	owe(cq, 1, 0);
	judge_owed(cq);
}

static void complete_receive(struct checked_qp *qp, uint64_t wr_id)
{
	struct receive_records *receives = qp->srq ? &qp->srq->receives : &qp->receives;
	uint32_t before = receives->outstanding;

	sends_answer(&qp->sends, qp->qpn);
	receives_complete(receives, wr_id);
	owe(qp->srq ? qp->srq->cq : qp->receive_cq, receives->outstanding, before);
}

void checked_completion(const struct ibv_wc *completion)
{
	struct checked_qp *qp = find_qp(completion->qp_num);
	uint32_t before;

	if (!qp)
		return;
	if (unlikely(completion->status != IBV_WC_SUCCESS)) {
		checked_qp_forget(qp);
	} else if (completion->opcode & IBV_WC_RECV) {
		complete_receive(qp, completion->wr_id);
	} else {
		before = qp->sends.completions;
		sends_complete(&qp->sends, qp->qpn, completion->wr_id);
		owe(qp->send_cq, qp->sends.completions, before);
	}
}

CONSTRUCTOR(RANK_ABI) static void follow_forks(void)
{
	FOLLOW_FORKS(queues_lock, queues_unlock, queues_unlock);
}
