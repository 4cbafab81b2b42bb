/* SPDX-License-Identifier: BSD-3-Clause */
/* A queue pair's life, and its two ways in: posts and packets. */
#include "stack/transport/qp.h"

#include <stdlib.h>

#include "stack/transport/completer.h"
#include "stack/transport/congestion.h"
#include "stack/transport/explain.h"
#include "stack/transport/invariants.h"
#include "stack/transport/lateness.h"
#include "stack/transport/requester.h"
#include "stack/transport/responder.h"
#include "stack/transport/selective.h"

static void count_uses(const struct qp_attributes *attributes, int change)
{
	if (attributes->pd)
		attributes->pd->users += change;
	if (attributes->xrcd)
		attributes->xrcd->users += change;
	if (attributes->send_cq)
		attributes->send_cq->users += change;
	if (attributes->receive_cq)
		attributes->receive_cq->users += change;
	if (attributes->srq)
		attributes->srq->users += change;
}

/* Clears what the type has no use for, and checks the rest. */
static int settle_attributes(struct qp_attributes *attributes, enum service *service)
{
	switch (attributes->type) {
	case IBV_QPT_XRC_RECV:
		*service = SERVICE_XRC;
		*attributes = (struct qp_attributes){.type = IBV_QPT_XRC_RECV,
						     .xrcd = attributes->xrcd,
						     .notifier = attributes->notifier};
		return attributes->xrcd ? 0 : refuse(EINVAL, "create QP: xrcd is NULL");
	case IBV_QPT_XRC_SEND:
		*service = SERVICE_XRC;
		attributes->receive_cq = NULL;
		attributes->srq = NULL;
		break;
	case IBV_QPT_RC:
		*service = SERVICE_RC;
		break;
	case IBV_QPT_UC:
		*service = SERVICE_UC;
		break;
	case IBV_QPT_UD:
		*service = SERVICE_UD;
		break;
	default:
		return refuse(EOPNOTSUPP, "create QP: qp_type %d", attributes->type);
	}
	attributes->xrcd = NULL;
	if (!attributes->pd || !attributes->send_cq ||
	    (!attributes->receive_cq && *service != SERVICE_XRC))
		return refuse(EINVAL, "create QP: pd, send_cq or recv_cq is NULL");
	if (attributes->srq && attributes->srq->attributes.xrcd)
		return refuse(EINVAL, "create QP: srq is an XRC one");
	if (attributes->srq || !attributes->receive_cq)
		attributes->capacity.max_recv_wr = attributes->capacity.max_recv_sge = 0;
	return 0;
}

static void free_memory(struct qp *qp)
{
	send_queue_free(&qp->send_queue);
	receive_queue_free(&qp->receive_queue);
	free(qp->responder.receive);
	free(qp->responder.resources);
	free(qp->selective);
	free(qp);
}

static int make_queues(struct qp *qp, struct qp_attributes *attributes)
{
	struct ibv_qp_cap *capacity = &attributes->capacity;
	uint32_t receive_sges = LIMIT_SGES;
	int error;

	error = send_queue_init(&qp->send_queue, attributes->type, capacity,
				attributes->signal_all);
	if (!error)
		error = receive_queue_init(&qp->receive_queue, capacity->max_recv_wr,
					   capacity->max_recv_sge);
	if (error)
		return error;
	if (attributes->srq)
		receive_sges = attributes->srq->queue.max_sges;
	else if (!attributes->xrcd)
		receive_sges = qp->receive_queue.max_sges;
	qp->responder.receive = malloc(receive_wqe_size(receive_sges));
	return qp->responder.receive ? 0 : -ENOMEM;
}

int qp_allocate(struct qp_attributes *attributes, struct qp **qp)
{
	static atomic_uint serials;
	enum service service;
	int error = settle_attributes(attributes, &service);
	struct qp *created;

	if (error)
		return error;
	created = aligned_alloc(CACHE_LINE, sizeof(*created));
	if (!created)
		return -ENOMEM;
	memset(created, 0, sizeof(*created));
	error = make_queues(created, attributes);
	if (error) {
		free_memory(created);
		return error;
	}
	created->serial = ++serials;
	created->service = service;
	created->reliable = service == SERVICE_RC || service == SERVICE_XRC;
	created->created = *attributes;
	count_uses(attributes, 1);
	*qp = created;
	return 0;
}

void qp_free(struct qp *qp)
{
	count_uses(&qp->created, -1);
	free_memory(qp);
}

void qp_flush_receives(struct qp *qp)
{
	while (qp->responder.has_receive ||
	       receive_queue_take(&qp->receive_queue, qp->responder.receive))
		responder_abandon_receive(qp, IBV_WC_WR_FLUSH_ERR);
}

void qp_notice_posts(struct qp *qp)
{
	enum ibv_qp_state state = qp->attributes.qp_state;

	if (likely(state != IBV_QPS_ERR && state != IBV_QPS_SQE)) {
		requester_schedule(qp);
		return;
	}
	completer_flush(qp);
	if (state == IBV_QPS_ERR)
		qp_flush_receives(qp);
}

static ALWAYS_INLINE bool is_from_peer(const struct qp *qp, const struct envelope_view *envelope)
{
	if (qp->service == SERVICE_UD)
		return envelope;
	return !envelope || envelope_answers(envelope, &qp->path.envelope);
}

static ALWAYS_INLINE bool accepts(struct qp *qp, const struct packet *packet,
				  const struct envelope_view *envelope, enum counter *cause)
{
	enum ibv_qp_state state = qp->attributes.qp_state;
	bool response = packet->traits & IS_RESPONSE;

	if (unlikely(state < IBV_QPS_RTR || state == IBV_QPS_ERR))
		return dropped_for(cause, COUNTER_BAD_STATE);
	if (unlikely(!is_from_peer(qp, envelope)))
		return dropped_for(cause, COUNTER_BAD_SOURCE);
	if (unlikely((packet->opcode & SERVICE_MASK) != qp->service ||
		     qp->created.type == (response ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND)))
		return dropped_for(cause, COUNTER_BAD_OPCODE);
	return true;
}

/*
 * A CNP and a selective NAK belong to no service, so accepts() refuses them. Picking them out here
 * keeps two comparisons off the path of every other packet.
 */
static NOINLINE void receive_refused(struct qp *qp, const struct packet *packet,
				     const struct envelope_view *envelope, enum counter cause)
{
	bool cnp = cause == COUNTER_BAD_OPCODE && packet->opcode == OPCODE_CNP;
	bool report = cause == COUNTER_BAD_OPCODE && packet->opcode == OPCODE_SELECTIVE_NAK &&
		      packet->selective &&
		      packet->payload_length >= sizeof(struct selective_report) && qp->reliable;

	if (cnp && qp->service != SERVICE_UD) {
		qp_count_received(qp, packet_length(packet));
		(packet->selective ? lateness_hear : congestion_on_cnp)(qp);
	} else if (report) {
		qp_count_received(qp, packet_length(packet));
		if (!qp->selective_agreed)
			selective_agree(qp);
		completer_receive_report(qp, packet);
		qp_check_overrun(qp);
	} else {
		qp_drop(qp, packet, envelope, cnp ? COUNTER_CNP_IGNORED : cause);
	}
}

void qp_receive(struct qp *qp, const struct packet *packet, const struct envelope_view *envelope)
{
	enum counter cause;

	if (unlikely(!accepts(qp, packet, envelope, &cause))) {
		receive_refused(qp, packet, envelope, cause);
		return;
	}
	qp_count_received(qp, packet_length(packet));
	if (envelope && unlikely(envelope_ecn(envelope) == ECN_CONGESTED))
		congestion_on_mark(qp, packet);
	if (unlikely(packet->selective) && !qp->selective_agreed)
		selective_agree(qp);
	if (packet->traits & IS_RESPONSE) {
		completer_receive(qp, packet);
	} else if (qp->service == SERVICE_UD) {
		responder_receive_datagram(qp, packet, envelope);
	} else {
		if (unlikely(qp->attributes.qp_state == IBV_QPS_RTR &&
			     !qp->responder.established)) {
			qp->responder.established = true;
			qp_raise_event(qp, IBV_EVENT_COMM_EST);
		}
		responder_receive(qp, packet);
	}
	qp_check_overrun(qp);
	qp_check_invariants(qp);
}
