/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared receive queues, plain and XRC. */
#include "stack/abi/verbs/checking.h"
#include "stack/abi/verbs/events.h"

static int release_srq(struct object *object)
{
	struct verbs_srq *srq = container_of(object, struct verbs_srq, object);
	int error = srq_destroy(srq->srq);

	if (error)
		return error;
	checking_remove_srq(srq);
	settle_srq_events(srq);
	object_drop(&pd_of(srq->verbs.pd)->object);
	if (srq->xrcd)
		object_drop(srq->xrcd);
	return 0;
}

static int translate(const struct ibv_srq_init_attr_ex *wanted, struct srq_attributes *attributes)
{
	uint32_t mask = wanted->comp_mask;
	enum ibv_srq_type type = mask & IBV_SRQ_INIT_ATTR_TYPE ? wanted->srq_type : IBV_SRQT_BASIC;

	if (mask >= IBV_SRQ_INIT_ATTR_RESERVED)
		return refuse(EINVAL, "create SRQ: comp_mask %#x", mask);
	if (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC)
		return refuse(EOPNOTSUPP, "create SRQ: srq_type %d is neither basic nor XRC", type);
	if (!(mask & IBV_SRQ_INIT_ATTR_PD && wanted->pd))
		return refuse(EINVAL, "create SRQ: pd is missing");
	*attributes =
		(struct srq_attributes){.pd = pd_of(wanted->pd)->pd, .capacity = wanted->attr};
	if (type == IBV_SRQT_BASIC)
		return 0;
	if (!(mask & IBV_SRQ_INIT_ATTR_XRCD && wanted->xrcd && mask & IBV_SRQ_INIT_ATTR_CQ &&
	      wanted->cq))
		return refuse(EINVAL, "create SRQ: XRC needs xrcd and cq");
	attributes->xrcd = xrcd_of(wanted->xrcd)->xrcd;
	attributes->cq = cq_of(wanted->cq)->cq;
	return 0;
}

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *wanted)
{
	static const struct object_class class = {OBJECT_SRQ, sizeof(struct verbs_srq),
						  release_srq};
	struct srq_attributes attributes;
	int error = translate(wanted, &attributes);

	if (error)
		return as_null(error);
	struct verbs_srq *srq = context_create_object(context, &class);

	if (!srq)
		return NULL;
	srq->verbs = (struct ibv_srq){
		.context = context,
		.srq_context = wanted->srq_context,
		.pd = wanted->pd,
		.handle = srq->object.handle,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	attributes.notifier = (struct notifier){.event = raise_srq_event, .context = srq};
	/* A completion does not say which SRQ of XRC it is from, so --check cannot follow those. */
	error = attributes.xrcd ? 0 : checking_add_srq(srq);
	error = error ?: srq_create(&attributes, &srq->srq);
	if (error) {
		checking_remove_srq(srq);
		return object_abandon(&srq->object, error);
	}
	object_hold(&pd_of(wanted->pd)->object);
	if (attributes.xrcd) {
		srq->xrcd = &xrcd_of(wanted->xrcd)->object;
		object_hold(srq->xrcd);
	}
	wanted->attr.max_wr = attributes.capacity.max_wr;
	wanted->attr.max_sge = attributes.capacity.max_sge;
	return &srq->verbs;
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq_init_attr_ex wanted = {
		.srq_context = srq_init_attr->srq_context,
		.attr = srq_init_attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_srq *srq = create_srq(pd->context, &wanted);

	srq_init_attr->attr = wanted.attr;
	return srq;
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	return as_errno(srq_modify(srq_of(srq)->srq, srq_attr, srq_attr_mask));
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	srq_query(srq_of(srq)->srq, srq_attr);
	return 0;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return object_destroy(&srq_of(srq)->object);
}

static int get_number(struct ibv_srq *srq, uint32_t *number)
{
	if (!srq_of(srq)->xrcd)
		return as_errno(refuse(EOPNOTSUPP, "only an XRC SRQ has a number"));
	*number = srq_number(srq_of(srq)->srq);
	return 0;
}

static int post_receive(struct ibv_srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
	return as_errno(srq_post(srq_of(srq)->srq, request, bad));
}

void srq_install(struct verbs_context *verbs)
{
	verbs->context.ops.post_srq_recv = post_receive;
	verbs->create_srq_ex = create_srq;
	verbs->get_srq_num = get_number;
}
