/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/checking.h"

#include <stdlib.h>

#include "stack/check/finding.h"

/* The operations that ours stand before. They are the same for every object. */
static struct {
	__typeof__(((struct ibv_context_ops *)0)->post_send) _Atomic post_send;
	__typeof__(((struct ibv_context_ops *)0)->post_recv) _Atomic post_recv;
	__typeof__(((struct ibv_context_ops *)0)->post_srq_recv) _Atomic post_srq_recv;
	__typeof__(((struct ibv_context_ops *)0)->poll_cq) _Atomic poll_cq;
	__typeof__(((struct verbs_context *)0)->create_cq_ex) _Atomic create_cq_ex;
	__typeof__(((struct ibv_cq_ex *)0)->start_poll) _Atomic start_poll;
	__typeof__(((struct ibv_cq_ex *)0)->next_poll) _Atomic next_poll;
	__typeof__(((struct ibv_qp_ex *)0)->wr_start) _Atomic wr_start;
	__typeof__(((struct ibv_qp_ex *)0)->wr_complete) _Atomic wr_complete;
	__typeof__(((struct ibv_qp_ex *)0)->wr_abort) _Atomic wr_abort;
} plain;

#define STAND_BEFORE(table, operation)                                                             \
	do {                                                                                       \
		plain.operation = (table)->operation;                                              \
		(table)->operation = checked_##operation;                                          \
	} while (0)

bool checking_is_on(void)
{
	return settings_get() && settings_get()->check != CHECK_OFF;
}

static unsigned int flags_of(const struct verbs_qp *qp, const struct ibv_send_wr *request)
{
	return request->send_flags | (qp->signal_all ? IBV_SEND_SIGNALED : 0);
}

static __attribute__((flatten)) void
record_sends(struct verbs_qp *qp, const struct ibv_send_wr *request, const struct post_site *site)
{
	/* The post will refuse what is beyond the queue's limits, and a list may even be a loop. */
	for (uint32_t room = qp->capacity.max_send_wr; request && room;
	     request = request->next, room--) {
		struct checked_send send = {
			.wr_id = request->wr_id,
			.opcode = request->opcode,
			.flags = flags_of(qp, request),
			.sges = request->sg_list,
			.sge_count = (unsigned int)request->num_sge,
		};

		/* An opcode with no data leaves these fields to chance. */
		if (send.sge_count > qp->capacity.max_send_sge ||
		    send.opcode > IBV_WR_SEND_WITH_INV || send.opcode == IBV_WR_LOCAL_INV ||
		    send.opcode == IBV_WR_BIND_MW)
			send.sge_count = 0;
		for (unsigned int i = 0; send.flags & IBV_SEND_INLINE && i < send.sge_count; i++)
			send.inline_bytes += send.sges[i].length;
		checked_qp_send(qp->checked, &send, site);
	}
}

static int checked_post_send(struct ibv_qp *qp, struct ibv_send_wr *request,
			     struct ibv_send_wr **bad)
{
	struct checked_qp *checked = qp_of(qp)->checked;
	struct post_site site = POST_SITE();
	struct ibv_send_wr *refused = NULL;
	uint32_t unsignalled;
	uint32_t first;
	int error;

	if (!checked)
		return plain.post_send(qp, request, bad);
	spin_lock(&checked->posting);
	queues_lock();
	unsignalled = checked->unsignalled;
	first = checked->sends.requests;
	record_sends(qp_of(qp), request, &site);
	queues_unlock();
	error = plain.post_send(qp, request, &refused);
	if (unlikely(refused)) {
		*bad = refused;
		for (; request != refused; request = request->next, first++)
			unsignalled = flags_of(qp_of(qp), request) & IBV_SEND_SIGNALED
					      ? 0
					      : unsignalled + 1;
		queues_lock();
		checked_qp_retract(checked, first, unsignalled);
		queues_unlock();
	}
	checked_qp_judge(checked);
	spin_unlock(&checked->posting);
	return error;
}

static void checked_wr_start(struct ibv_qp_ex *qp)
{
	spin_lock(&qp_of(&qp->qp_base)->checked->posting);
	plain.wr_start(qp);
}

static void checked_wr_abort(struct ibv_qp_ex *qp)
{
	plain.wr_abort(qp);
	spin_unlock(&qp_of(&qp->qp_base)->checked->posting);
}

/* The batch is in the send queue by now, and goes whole or not at all. */
static int checked_wr_complete(struct ibv_qp_ex *extended)
{
	struct verbs_qp *qp = qp_of(&extended->qp_base);
	const struct send_queue *queue = qp->batch.queue;
	bool whole = !qp->batch.error && !qp->batch.needs_address;
	struct post_site site = POST_SITE();
	int error;

	queues_lock();
	for (uint32_t at = load_relaxed(&queue->posted); whole && at != queue->staged; at++) {
		const struct send_wqe *wqe = send_queue_at(queue, at);
		struct checked_send send = {
			.wr_id = wqe->wr_id,
			.opcode = wqe->opcode,
			.flags = wqe->flags,
			.sges = (const struct ibv_sge *)wqe->data,
			.sge_count = wqe->sge_count,
			.inline_bytes = wqe->flags & IBV_SEND_INLINE ? wqe->length : 0,
		};

		checked_qp_send(qp->checked, &send, &site);
	}
	queues_unlock();
	error = plain.wr_complete(extended);
	checked_qp_judge(qp->checked);
	spin_unlock(&qp->checked->posting);
	return error;
}

static int checked_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request,
			     struct ibv_recv_wr **bad)
{
	struct checked_qp *checked = qp_of(qp)->checked;
	struct post_site site = POST_SITE();
	int error;

	queues_lock();
	error = plain.post_recv(qp, request, bad);
	for (; checked && request && !(error && request == *bad); request = request->next)
		checked_receive(&checked->receives, checked->receive_cq, request, &site);
	queues_unlock();
	return error;
}

static int checked_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request,
				 struct ibv_recv_wr **bad)
{
	struct checked_srq *checked = srq_of(srq)->checked;
	struct post_site site = POST_SITE();
	int error;

	queues_lock();
	error = plain.post_srq_recv(srq, request, bad);
	for (; checked && request && !(error && request == *bad); request = request->next)
		checked_receive(&checked->receives, checked->cq, request, &site);
	queues_unlock();
	return error;
}

static void record_completions(const struct ibv_wc *completions, int count)
{
	queues_lock();
	for (int i = 0; i < count; i++)
		checked_completion(&completions[i]);
	queues_unlock();
}

static int checked_poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
	int count = plain.poll_cq(cq, capacity, completions);

	if (count > 0)
		record_completions(completions, count);
	return count;
}

static int record_current(struct ibv_cq_ex *cq, int error)
{
	if (!error)
		record_completions(&container_of(cq, struct verbs_cq, extended)->current, 1);
	return error;
}

static int checked_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
	return record_current(cq, plain.start_poll(cq, attributes));
}

static int checked_next_poll(struct ibv_cq_ex *cq)
{
	return record_current(cq, plain.next_poll(cq));
}

static struct ibv_cq_ex *checked_create_cq_ex(struct ibv_context *context,
					      struct ibv_cq_init_attr_ex *wanted)
{
	struct ibv_cq_ex *cq = plain.create_cq_ex(context, wanted);

	if (cq) {
		STAND_BEFORE(cq, start_poll);
		STAND_BEFORE(cq, next_poll);
	}
	return cq;
}

void checking_install(struct verbs_context *verbs)
{
	if (!checking_is_on())
		return;
	trace_prepare();
	STAND_BEFORE(&verbs->context.ops, post_send);
	STAND_BEFORE(&verbs->context.ops, post_recv);
	STAND_BEFORE(&verbs->context.ops, post_srq_recv);
	STAND_BEFORE(&verbs->context.ops, poll_cq);
	STAND_BEFORE(verbs, create_cq_ex);
}

/* Under queues_lock(). */
static struct checked_cq *checked_cq_of(struct ibv_cq *cq)
{
	struct checked_cq *checked = cq ? &cq_of(cq)->checked : NULL;

	if (checked && !checked->depth) {
		checked->depth = &cq->cqe;
		checked->excused = cq_of(cq)->cq->attributes.ignore_overrun;
	}
	return checked;
}

int checking_add_qp(struct verbs_qp *qp, const struct ibv_qp_cap *asked)
{
	if (!checking_is_on())
		return 0;
	qp->checked = calloc(1, sizeof(*qp->checked));
	if (!qp->checked)
		return -ENOMEM;
	queues_lock();
	qp->checked->qpn = qp_number(qp->qp);
	qp->checked->send_cq = checked_cq_of(qp->verbs.send_cq);
	qp->checked->receive_cq = checked_cq_of(qp->verbs.recv_cq);
	qp->checked->srq = qp->verbs.srq ? srq_of(qp->verbs.srq)->checked : NULL;
	checked_qp_add(qp->checked, asked, qp->signal_all);
	queues_unlock();
	if (qp->batch.queue) {
		STAND_BEFORE(&qp->extended, wr_start);
		STAND_BEFORE(&qp->extended, wr_complete);
		STAND_BEFORE(&qp->extended, wr_abort);
	}
	return 0;
}

void checking_remove_qp(struct verbs_qp *qp)
{
	if (!qp->checked)
		return;
	queues_lock();
	checked_qp_remove(qp->checked);
	queues_unlock();
	free(qp->checked);
}

int checking_add_srq(struct verbs_srq *srq)
{
	if (!checking_is_on())
		return 0;
	srq->checked = calloc(1, sizeof(*srq->checked));
	if (!srq->checked)
		return -ENOMEM;
	receives_init(&srq->checked->receives, true);
	return 0;
}

void checking_remove_srq(struct verbs_srq *srq)
{
	if (!srq->checked)
		return;
	queues_lock();
	checked_srq_forget(srq->checked);
	queues_unlock();
	free(srq->checked);
}

void checking_note_state(struct verbs_qp *qp, enum ibv_qp_state state)
{
	if (!qp->checked || (state != IBV_QPS_RESET && state != IBV_QPS_ERR))
		return;
	spin_lock(&qp->checked->posting);
	queues_lock();
	checked_qp_forget(qp->checked);
	qp->checked->unsignalled = 0;
	queues_unlock();
	spin_unlock(&qp->checked->posting);
}

void checking_note_address(const struct ibv_ah_attr *address)
{
	if (!address->is_global && checking_is_on())
		finding_report((struct finding){.kind = CHECK_GRH},
			       "this address has no GRH, which every RoCE card refuses: set "
			       "is_global, grh.dgid and grh.sgid_index");
}
