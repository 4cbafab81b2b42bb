/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Protection, thread and parent domains. The last two are hints that this adapter has no use for:
 * its queues are thread-safe at little cost, and it keeps them on the engine's NUMA node itself.
 */
#include "stack/abi/verbs/objects.h"

struct verbs_td {
	struct object object;
	struct ibv_td verbs;
};

#define td_of(public) container_of(public, struct verbs_td, verbs)

static int release_pd(struct object *object)
{
	return pd_destroy(container_of(object, struct verbs_pd, object)->pd);
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	static const struct object_class class = {OBJECT_PD, sizeof(struct verbs_pd), release_pd};
	struct verbs_pd *pd = context_create_object(context, &class);

	if (!pd)
		return NULL;
	int error = pd_create(&pd->pd);

	if (error)
		return object_abandon(&pd->object, error);
	pd->verbs = (struct ibv_pd){context, pd->object.handle};
	return &pd->verbs;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return object_destroy(&pd_of(pd)->object);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes)
{
	static const struct object_class class = {OBJECT_TD, sizeof(struct verbs_td), NULL};

	if (attributes->comp_mask)
		return as_null(
			refuse(EINVAL, "thread domain: comp_mask %#x", attributes->comp_mask));
	struct verbs_td *td = context_create_object(context, &class);

	if (!td)
		return NULL;
	td->verbs.context = context;
	return &td->verbs;
}

static int dealloc_td(struct ibv_td *td)
{
	return object_destroy(&td_of(td)->object);
}

static int release_parent_domain(struct object *object)
{
	struct verbs_pd *parent = container_of(object, struct verbs_pd, object);

	object_drop(parent->base);
	if (parent->thread_domain)
		object_drop(parent->thread_domain);
	return 0;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attributes)
{
	static const struct object_class class = {OBJECT_PARENT_DOMAIN, sizeof(struct verbs_pd),
						  release_parent_domain};
	const uint32_t known =
		IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;

	if (attributes->comp_mask & ~known)
		return as_null(
			refuse(EINVAL, "parent domain: comp_mask %#x", attributes->comp_mask));
	if (!attributes->pd || pd_of(attributes->pd)->base)
		return as_null(refuse(EINVAL, "parent domain: pd must be a protection domain"));
	struct verbs_pd *base = pd_of(attributes->pd);
	struct verbs_pd *parent = context_create_object(context, &class);

	if (!parent)
		return NULL;
	parent->verbs = base->verbs;
	parent->pd = base->pd;
	parent->base = &base->object;
	object_hold(parent->base);
	if (attributes->td) {
		parent->thread_domain = &td_of(attributes->td)->object;
		object_hold(parent->thread_domain);
	}
	return &parent->verbs;
}

void domains_install(struct verbs_context *verbs)
{
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->alloc_parent_domain = alloc_parent_domain;
}
