/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion queues. */
#include "stack/abi/verbs/events.h"
#include "stack/abi/verbs/polling.h"

static int release_cq(struct object *object)
{
	struct verbs_cq *cq = container_of(object, struct verbs_cq, object);
	int error = cq_destroy(cq->cq);

	if (error)
		return error;
	settle_cq_events(cq);
	if (cq->verbs.channel)
		object_drop(&channel_of(cq->verbs.channel)->object);
	if (cq->parent_domain)
		object_drop(cq->parent_domain);
	return 0;
}

static int check_depth(int64_t depth)
{
	if (depth < 1 || depth > LIMIT_CQ_DEPTH)
		return refuse(EINVAL, "CQ: cqe %ld is not from 1 to %d", depth, LIMIT_CQ_DEPTH);
	return 0;
}

static uint32_t flags_of(const struct ibv_cq_init_attr_ex *wanted)
{
	return wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? wanted->flags : 0;
}

static int check_wanted(const struct ibv_context *context, const struct ibv_cq_init_attr_ex *wanted)
{
	const uint32_t known_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
	const uint32_t known_flags =
		IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;

	if (wanted->comp_mask & ~known_mask)
		return refuse(EINVAL, "create CQ: comp_mask %#x", wanted->comp_mask);
	if (flags_of(wanted) & ~known_flags)
		return refuse(EOPNOTSUPP, "create CQ: flags %#x", wanted->flags);
	if (wanted->wc_flags & ~FIELDS_SUPPORTED)
		return refuse(EOPNOTSUPP, "create CQ: wc_flags %#lx",
			      wanted->wc_flags & ~FIELDS_SUPPORTED);
	if (wanted->comp_vector >= (uint32_t)context->num_comp_vectors)
		return refuse(EINVAL, "create CQ: comp_vector %u is not below num_comp_vectors %d",
			      wanted->comp_vector, context->num_comp_vectors);
	if (wanted->channel && wanted->channel->context != context)
		return refuse(EINVAL, "create CQ: channel is of another context");
	if (wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    !(wanted->parent_domain && pd_of(wanted->parent_domain)->base))
		return refuse(EINVAL, "create CQ: parent_domain is not a parent domain");
	return check_depth(wanted->cqe);
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *wanted)
{
	static const struct object_class class = {OBJECT_CQ, sizeof(struct verbs_cq), release_cq};
	int error = check_wanted(context, wanted);

	if (error)
		return as_null(error);
	struct verbs_cq *cq = context_create_object(context, &class);

	if (!cq)
		return NULL;
	struct cq_attributes attributes = {
		.depth = wanted->cqe,
		.vector = wanted->comp_vector,
		.timestamps = wanted->wc_flags & FIELDS_TIMESTAMP,
		.ignore_overrun = flags_of(wanted) & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
		.notifier = {raise_cq_event, wanted->channel ? raise_cq_completion : NULL, cq},
	};

	error = cq_create(&attributes, &cq->cq);
	if (error)
		return object_abandon(&cq->object, error);
	cq->extended = (struct ibv_cq_ex){
		.context = context,
		.channel = wanted->channel,
		.cq_context = wanted->cq_context,
		.handle = cq->object.handle,
		.cqe = (int)attributes.depth,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	polling_install(&cq->extended);
	cq->single_threaded = flags_of(wanted) & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	cq->timestamp_wanted = attributes.timestamps ? &cq->timestamp_ns : NULL;
	if (wanted->channel)
		object_hold(&channel_of(wanted->channel)->object);
	if (wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		cq->parent_domain = &pd_of(wanted->parent_domain)->object;
		object_hold(cq->parent_domain);
	}
	return &cq->extended;
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex wanted = {
		.cqe = (uint32_t)cqe,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = (uint32_t)comp_vector,
	};

	return ibv_cq_ex_to_cq(create_cq(context, &wanted));
}

EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	uint32_t depth = (uint32_t)cqe;
	int error = check_depth(cqe);

	if (!error)
		error = cq_resize(cq_of(cq)->cq, &depth);
	if (!error)
		cq->cqe = (int)depth;
	return as_errno(error);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return object_destroy(&cq_of(cq)->object);
}

static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
	return cq_poll(cq_of(cq)->cq, capacity, completions, NULL);
}

static int request_notify(struct ibv_cq *cq, int solicited_only)
{
	cq_request_notify(cq_of(cq)->cq, solicited_only);
	return 0;
}

void cq_install(struct verbs_context *verbs)
{
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = request_notify;
	verbs->create_cq_ex = create_cq;
}
