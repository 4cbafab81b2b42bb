/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory windows. Type 2 is bound by a work request, so only type 1 is bound here. */
#include "stack/abi/verbs/objects.h"

struct verbs_mw {
	struct object object;
	struct ibv_mw verbs;
	struct region *window;
};

static int release_mw(struct object *object)
{
	struct verbs_mw *mw = container_of(object, struct verbs_mw, object);
	int error = region_destroy(mw->window);

	if (!error)
		object_drop(&pd_of(mw->verbs.pd)->object);
	return error;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	static const struct object_class class = {OBJECT_MW, sizeof(struct verbs_mw), release_mw};

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return as_null(refuse(EINVAL, "allocate window: type %d is not 1 or 2", type));
	struct verbs_mw *mw = context_create_object(pd->context, &class);

	if (!mw)
		return NULL;
	int error = window_create(pd_of(pd)->pd, (enum region_kind)type, &mw->window);

	if (error)
		return object_abandon(&mw->object, error);
	object_hold(&pd_of(pd)->object);
	mw->verbs = (struct ibv_mw){
		.context = pd->context,
		.pd = pd,
		.rkey = load_relaxed(&mw->window->key),
		.handle = mw->object.handle,
		.type = type,
	};
	return &mw->verbs;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return object_destroy(&container_of(mw, struct verbs_mw, verbs)->object);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr request = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info},
	};
	struct ibv_send_wr *bad;
	int error = ibv_post_send(qp, &request, &bad);

	if (!error)
		mw->rkey = request.bind_mw.rkey;
	return error;
}

void windows_install(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
	verbs->context.ops.bind_mw = bind_mw;
}
