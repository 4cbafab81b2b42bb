/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory regions: every way to register one, and to change it. */
#include "stack/abi/verbs/checking.h"
#include "stack/abi/verbs/objects.h"
#include "stack/abi/verbs/undeclared.h"
#include "stack/uroce.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct verbs_mr {
	struct object object;
	struct ibv_mr verbs;
	struct region *region;
	struct region_layout layout; /* its page list is the caller's, and may be gone */
	struct checked_region *checked;
};

#define mr_of(public) container_of(public, struct verbs_mr, verbs)

static void adopt(struct verbs_mr *mr, struct ibv_pd *pd, struct region *region,
		  const struct region_layout *layout)
{
	uint32_t key = load_relaxed(&region->key);

	object_hold(&pd_of(pd)->object);
	mr->region = region;
	mr->layout = *layout;
	mr->checked = checking_is_on() ? checked_region_add(key, layout) : NULL;
	mr->verbs = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.addr = layout->address,
		.length = layout->length,
		.handle = mr->object.handle,
		.lkey = key,
		.rkey = key,
	};
}

static int release_mr(struct object *object)
{
	struct verbs_mr *mr = container_of(object, struct verbs_mr, object);
	int error = region_destroy(mr->region);

	if (error)
		return error;
	checked_region_remove(mr->checked);
	object_drop(&pd_of(mr->verbs.pd)->object);
	return 0;
}

static struct ibv_mr *register_layout(struct ibv_pd *pd, struct region_layout layout)
{
	static const struct object_class class = {OBJECT_MR, sizeof(struct verbs_mr), release_mr};
	struct verbs_mr *mr = context_create_object(pd->context, &class);
	struct region *region;

	if (!mr)
		return NULL;
	int error = region_create(pd_of(pd)->pd, &layout, &region);

	if (error)
		return object_abandon(&mr->object, error);
	adopt(mr, pd, region, &layout);
	return &mr->verbs;
}

static struct ibv_mr *register_range(struct ibv_pd *pd, void *address, size_t length,
				     size_t page_size, uint64_t iova, unsigned int access)
{
	return register_layout(pd, (struct region_layout){.address = address,
							  .page_size = page_size,
							  .length = length,
							  .iova = iova,
							  .access = access});
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return register_range(pd, addr, length, 0, (uintptr_t)addr, (unsigned int)access);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				      int access)
{
	return register_range(pd, addr, length, 0, iova, (unsigned int)access);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned int access)
{
	return register_range(pd, addr, length, 0, iova, access);
}

EXPORT struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *mr_init_attr)
{
	const struct registration *wanted = (const struct registration *)mr_init_attr;
	uint64_t mask = wanted->comp_mask;

	if ((mask & ~(uint64_t)REGISTRATION_IOVA) != REGISTRATION_ADDRESS)
		return as_null(
			refuse(EOPNOTSUPP, "register: comp_mask %#lx is not addr and iova", mask));
	return register_range(pd, wanted->address, wanted->length, 0,
			      mask & REGISTRATION_IOVA ? wanted->iova : (uintptr_t)wanted->address,
			      (unsigned int)wanted->access);
}

EXPORT struct ibv_mr *uroce_reg_range(struct ibv_pd *pd, void *address, size_t length,
				      size_t page_size, uint64_t iova, unsigned int access)
{
	if (!page_size)
		return as_null(refuse(EINVAL, "register: page_size is 0"));
	return register_range(pd, address, length, page_size, iova, access);
}

EXPORT struct ibv_mr *uroce_reg_pages(struct ibv_pd *pd, void *const *pages, size_t page_count,
				      size_t page_size, size_t offset, size_t length, uint64_t iova,
				      unsigned int access)
{
	if (!pages || !page_size)
		return as_null(refuse(EINVAL, "register: pages is NULL, or page_size is 0"));
	return register_layout(pd, (struct region_layout){.pages = pages,
							  .page_count = page_count,
							  .offset = offset,
							  .page_size = page_size,
							  .length = length,
							  .iova = iova,
							  .access = access});
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	return register_layout(pd, (struct region_layout){.length = SIZE_MAX,
							  .access = IBV_ACCESS_LOCAL_WRITE,
							  .null = true});
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return object_destroy(&mr_of(mr)->object);
}

/* The keys stay, as on hardware. The new region is made first, so that a failure leaves the old one
 * as it was. */
static int replace(struct verbs_mr *mr, struct ibv_pd *pd, const struct region_layout *layout)
{
	struct region *region;

	if (layout->pages || layout->null)
		return refuse(EOPNOTSUPP,
			      "re-register: a page list or null region needs a new range");
	int error = region_create(pd_of(pd)->pd, layout, &region);

	if (error)
		return error;
	error = region_pass_key(mr->region, region);
	if (error) {
		region_destroy(region);
		return error;
	}
	release_mr(&mr->object);
	adopt(mr, pd, region, layout);
	return 0;
}

EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	struct region_layout layout = mr_of(mr)->layout;
	int error;

	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		layout = (struct region_layout){.address = addr,
						.length = length,
						.iova = (uintptr_t)addr,
						.access = layout.access};
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		layout.access = (unsigned int)access;
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = mr->pd;

	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
		error = refuse(EINVAL, "re-register: flags %#x", flags);
	else if (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!addr || !length))
		error = refuse(EINVAL, "re-register: a new range needs an address and a length");
	else if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
		error = refuse(EINVAL, "re-register: access is given, but flags do not change it");
	else if (!pd || pd->context != mr->context)
		error = refuse(EINVAL, "re-register: pd is not of the region's context");
	else if (!(flags & IBV_REREG_MR_CHANGE_TRANSLATION) && !region_is_whole(mr_of(mr)->region))
		error = refuse(
			EFAULT,
			"re-register: its memory was freed or unmapped, so it needs a new range");
	else
		error = replace(mr_of(mr), pd, &layout);
	return as_errno(error) ? IBV_REREG_MR_ERR_INPUT : 0;
}

/* The work is always done before this returns, which is all that the flag asks. */
static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *ranges, uint32_t count)
{
	bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	bool fault = advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT;
	int error = 0;

	if (advice != IBV_ADVISE_MR_ADVICE_PREFETCH && !write && fault)
		error = refuse(EOPNOTSUPP, "advise: advice %d", advice);
	else if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH)
		error = refuse(EINVAL, "advise: flags %#x", flags);
	for (uint32_t i = 0; i < count && !error; i++)
		error = region_advise(pd_of(pd)->pd, &ranges[i], write, fault);
	return as_errno(error);
}

void regions_install(struct verbs_context *verbs)
{
	verbs->advise_mr = advise_mr;
	verbs->alloc_null_mr = alloc_null_mr;
}
