/* SPDX-License-Identifier: BSD-3-Clause */
/* Queue pairs. */
#include "stack/abi/verbs/batch.h"
#include "stack/abi/verbs/checking.h"
#include "stack/abi/verbs/events.h"
#include "stack/abi/verbs/xrc.h"

static int release_qp(struct object *object)
{
	struct verbs_qp *qp = container_of(object, struct verbs_qp, object);

	if (qp->target) {
		xrc_target_close(qp);
	} else {
		/* Nobody is left to detach it, and Linux does the same. */
		if (context_of(qp->verbs.context)->closing)
			qp_leave_groups(qp->qp);
		int error = qp_destroy(qp->qp);

		if (error)
			return error;
		checking_remove_qp(qp);
		object_drop(&pd_of(qp->verbs.pd)->object);
	}
	settle_qp_events(qp);
	return 0;
}

static struct verbs_qp *create_handle(struct ibv_context *context, enum ibv_qp_type type,
				      void *qp_context)
{
	static const struct object_class class = {OBJECT_QP, sizeof(struct verbs_qp), release_qp};
	struct verbs_qp *qp = context_create_object(context, &class);

	if (qp)
		qp->verbs = (struct ibv_qp){
			.context = context,
			.qp_context = qp_context,
			.handle = qp->object.handle,
			.state = IBV_QPS_RESET,
			.qp_type = type,
			.mutex = PTHREAD_MUTEX_INITIALIZER,
			.cond = PTHREAD_COND_INITIALIZER,
		};
	return qp;
}

static struct ibv_qp *finish_handle(struct verbs_qp *qp, int error)
{
	if (error)
		return object_abandon(&qp->object, error);
	qp->verbs.qp_num = qp_number(qp->qp);
	return &qp->verbs;
}

static int check_wanted(const struct ibv_qp_init_attr_ex *wanted)
{
	const uint32_t supported = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
				   IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	uint32_t mask = wanted->comp_mask;

	if (mask & ~supported)
		return refuse(EOPNOTSUPP, "create QP: comp_mask %#x", mask & ~supported);
	if (mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && wanted->create_flags)
		return refuse(EOPNOTSUPP, "create QP: create_flags %#x", wanted->create_flags);
	switch (wanted->qp_type) {
	case IBV_QPT_XRC_RECV:
		if (!(mask & IBV_QP_INIT_ATTR_XRCD && wanted->xrcd))
			return refuse(EINVAL, "create QP: xrcd is missing");
		return 0;
	case IBV_QPT_RC:
	case IBV_QPT_UC:
	case IBV_QPT_UD:
		if (!wanted->recv_cq)
			return refuse(EINVAL, "create QP: recv_cq is missing");
		if (wanted->srq && (wanted->qp_type == IBV_QPT_UC || srq_of(wanted->srq)->xrcd))
			return refuse(EINVAL, "create QP: srq must be a basic one, for RC or UD");
		break;
	case IBV_QPT_XRC_SEND:
		break;
	default:
		return refuse(EOPNOTSUPP, "create QP: qp_type %d", wanted->qp_type);
	}
	if (!(mask & IBV_QP_INIT_ATTR_PD && wanted->pd && wanted->send_cq))
		return refuse(EINVAL, "create QP: pd or send_cq is missing");
	return 0;
}

/* Every type but XRC_RECV. */
static int create_with_queues(struct verbs_qp *qp, const struct ibv_qp_init_attr_ex *wanted)
{
	struct ibv_qp *verbs = &qp->verbs;

	verbs->send_cq = wanted->send_cq;
	if (wanted->qp_type != IBV_QPT_XRC_SEND) {
		verbs->recv_cq = wanted->recv_cq;
		verbs->srq = wanted->srq;
	}
	struct qp_attributes attributes = {
		.type = wanted->qp_type,
		.pd = pd_of(verbs->pd)->pd,
		.send_cq = cq_of(verbs->send_cq)->cq,
		.receive_cq = verbs->recv_cq ? cq_of(verbs->recv_cq)->cq : NULL,
		.srq = verbs->srq ? srq_of(verbs->srq)->srq : NULL,
		.capacity = wanted->cap,
		.signal_all = wanted->sq_sig_all,
		.notifier = {.event = raise_qp_event, .context = qp},
	};
	int error = qp_create(&attributes, &qp->qp);

	if (error)
		return error;
	if (wanted->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		error = batch_install(qp, wanted->send_ops_flags);
	qp->capacity = attributes.capacity;
	qp->signal_all = attributes.signal_all;
	error = error ?: checking_add_qp(qp, &wanted->cap);
	if (error) {
		qp_destroy(qp->qp);
		return error;
	}
	object_hold(&pd_of(verbs->pd)->object);
	return 0;
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *wanted)
{
	int error = check_wanted(wanted);

	if (error)
		return as_null(error);
	struct verbs_qp *qp = create_handle(context, wanted->qp_type, wanted->qp_context);

	if (!qp)
		return NULL;
	/* XRC_RECV has no use for it, but librdmacm reads it back. */
	qp->verbs.pd = wanted->comp_mask & IBV_QP_INIT_ATTR_PD ? wanted->pd : NULL;
	if (wanted->qp_type == IBV_QPT_XRC_RECV)
		error = xrc_target_create(qp, xrcd_of(wanted->xrcd));
	else
		error = create_with_queues(qp, wanted);
	if (!error)
		wanted->cap = qp->capacity;
	return finish_handle(qp, error);
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex wanted = {
		.qp_context = qp_init_attr->qp_context,
		.send_cq = qp_init_attr->send_cq,
		.recv_cq = qp_init_attr->recv_cq,
		.srq = qp_init_attr->srq,
		.cap = qp_init_attr->cap,
		.qp_type = qp_init_attr->qp_type,
		.sq_sig_all = qp_init_attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = create_qp(pd->context, &wanted);

	qp_init_attr->cap = wanted.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *wanted)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	bool has_context = wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT;

	if ((wanted->comp_mask & ~(uint32_t)IBV_QP_OPEN_ATTR_CONTEXT) != needed || !wanted->xrcd ||
	    wanted->qp_type != IBV_QPT_XRC_RECV)
		return as_null(
			refuse(EINVAL, "open QP: it needs qp_num, xrcd and qp_type XRC_RECV"));
	struct verbs_qp *qp =
		create_handle(context, wanted->qp_type, has_context ? wanted->qp_context : NULL);

	if (!qp)
		return NULL;
	return finish_handle(qp, xrc_target_open(qp, xrcd_of(wanted->xrcd), wanted->qp_num));
}

static void note_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	__atomic_store_n(&qp->state, state, __ATOMIC_RELAXED);
}

/* Programs set up an end of XRC as if it were RC, and Linux ignores what is for the other end. */
static int ignored_attributes(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND)
		return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (type == IBV_QPT_XRC_RECV)
		return IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
	return 0;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	if (attr_mask & IBV_QP_AV)
		checking_note_address(&attr->ah_attr);
	int error = qp_modify(qp_of(qp)->qp, attr, attr_mask & ~ignored_attributes(qp->qp_type));

	if (!error && attr_mask & IBV_QP_STATE) {
		note_state(qp, attr->qp_state);
		checking_note_state(qp_of(qp), attr->qp_state);
	}
	return as_errno(error);
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			struct ibv_qp_init_attr *init_attr)
{
	const struct verbs_qp *self = qp_of(qp);

	qp_query(self->qp, attr);
	attr->cap = self->capacity;
	if (attr_mask & IBV_QP_STATE)
		note_state(qp, attr->qp_state);
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = qp->qp_context,
		.send_cq = qp->send_cq,
		.recv_cq = qp->recv_cq,
		.srq = qp->srq,
		.cap = self->capacity,
		.qp_type = qp->qp_type,
		.sq_sig_all = self->signal_all,
	};
	return 0;
}

/* A copy may store its bytes in any order, so only a message's last byte says that it is whole. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp UNUSED, enum ibv_wr_opcode op UNUSED,
				      uint32_t flags UNUSED)
{
	return 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return object_destroy(&qp_of(qp)->object);
}

EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid UNUSED)
{
	return as_errno(qp_attach_multicast(qp_of(qp)->qp, gid));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid UNUSED)
{
	return as_errno(qp_detach_multicast(qp_of(qp)->qp, gid));
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	return as_errno(qp_post_send(qp_of(qp)->qp, request, bad));
}

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
	return as_errno(qp_post_receive(qp_of(qp)->qp, request, bad));
}

void qp_install(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.post_recv = post_receive;
	verbs->create_qp_ex = create_qp;
	verbs->open_qp = open_qp;
}
