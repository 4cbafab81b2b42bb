/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/region.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/log.h"
#include "stack/mem/access.h"
#include "stack/mem/backing.h"
#include "stack/mem/dma.h"
#include "stack/mem/fault_handler.h"
#include "stack/mem/keys.h"
#include "stack/mem/mappings.h"

#define ACCESS_KNOWN                                                                               \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |                   \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | ACCESS_FLUSH_GLOBAL |                         \
	 IBV_ACCESS_OPTIONAL_RANGE)

static int check_access(unsigned int access)
{
	if (access & ACCESS_FLUSH_PERSISTENT)
		return refuse(EOPNOTSUPP, "register: no memory here is persistent");
	if (access & ~ACCESS_KNOWN)
		return refuse(EINVAL, "register: access %#x has unknown flags", access);
	if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(EINVAL, "register: remote writes need IBV_ACCESS_LOCAL_WRITE too");
	return 0;
}

static size_t pages_used(const struct region_layout *layout)
{
	return layout->length ? (layout->offset + layout->length - 1) / layout->page_size + 1 : 0;
}

static int check_list(const struct region_layout *layout)
{
	if (layout->offset >= layout->page_size)
		return refuse(EINVAL, "register: offset %zu is not within a page of %zu bytes",
			      layout->offset, layout->page_size);
	if (layout->length > UINT64_MAX - layout->offset || pages_used(layout) > layout->page_count)
		return refuse(EINVAL,
			      "register: %zu pages do not hold %" PRIu64 " bytes at offset %zu",
			      layout->page_count, layout->length, layout->offset);
	for (size_t i = 0; i < pages_used(layout); i++) {
		uintptr_t page = (uintptr_t)layout->pages[i];

		if (page & (layout->page_size - 1) || page + layout->page_size < page)
			return refuse(EINVAL, "register: page %zu at %p is not a page of %zu bytes",
				      i, layout->pages[i], layout->page_size);
	}
	return 0;
}

static int check_layout(const struct region_layout *layout)
{
	size_t page_size = layout->page_size;
	uintptr_t address = (uintptr_t)layout->address;

	if ((page_size || layout->pages) &&
	    (!powerof2(page_size) || page_size < REGION_PAGE_MIN || page_size > REGION_PAGE_MAX))
		return refuse(EINVAL,
			      "register: page size %zu is no power of two from 4 KiB to 2 GiB",
			      page_size);
	if (layout->length && layout->length - 1 > UINT64_MAX - layout->iova)
		return refuse(EINVAL, "register: iova %#" PRIx64 " and the length wrap around",
			      layout->iova);
	if (layout->pages)
		return check_list(layout);
	if (layout->length > UINTPTR_MAX - address)
		return refuse(EINVAL, "register: address %p and the length wrap around",
			      layout->address);
	if (page_size && (address ^ layout->iova) & (page_size - 1))
		return refuse(EINVAL,
			      "register: iova and address differ within a page of %zu bytes",
			      page_size);
	return 0;
}

static bool is_backed(const struct region_layout *layout)
{
	return !layout->null && layout->length && !(layout->access & IBV_ACCESS_ON_DEMAND);
}

/* Only the region's own bytes count: the rest of a first or last page may be unmapped. */
static int check_mapped(const struct region_layout *layout)
{
	bool writable = layout->access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct span range = {(uintptr_t)layout->address,
			     (uintptr_t)layout->address + layout->length};
	struct span *spans;
	size_t count;
	int error;

	if (!is_backed(layout))
		return 0;
	if (!layout->pages)
		return mappings_check(&range, 1, writable);
	count = pages_used(layout);
	spans = count ? calloc(count, sizeof(*spans)) : NULL;
	if (!spans)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		spans[i].start = (uintptr_t)layout->pages[i];
		spans[i].end = spans[i].start + layout->page_size;
	}
	spans[0].start += layout->offset;
	spans[count - 1].end -= -(layout->offset + layout->length) & (layout->page_size - 1);
	error = mappings_check(spans, count, writable);
	free(spans);
	return error;
}

static int publish(struct pd *pd, struct region *region, struct region **published)
{
	int error;

	region->pd = pd;
	spin_lock(&pd->keys->lock);
	error = keys_add(pd->keys, region);
	if (!error && region->backing)
		backing_watch(region);
	spin_unlock(&pd->keys->lock);
	if (error) {
		free(region->backing);
		free(region);
		return error;
	}
	pd->users++;
	*published = region;
	return 0;
}

int region_create(struct pd *pd, const struct region_layout *layout, struct region **region)
{
	int error = check_access(layout->access);
	struct region *created;
	size_t list_size;

	error = error ? error : check_layout(layout);
	error = error ? error : check_mapped(layout);
	if (error)
		return error;
	list_size = layout->pages ? pages_used(layout) * sizeof(void *) : 0;
	created = calloc(1, sizeof(*created) + list_size);
	if (!created)
		return -ENOMEM;
	created->access = layout->access | ACCESS_LOCAL_READ;
	created->iova = layout->access & IBV_ACCESS_ZERO_BASED ? 0 : layout->iova;
	created->length = layout->length;
	created->intact_length = layout->length;
	created->start.null = layout->null;
	if (layout->pages) {
		created->start.pages = memcpy(created + 1, layout->pages, list_size);
		created->start.page_shift = __builtin_ctzll(layout->page_size);
		created->start.position = layout->offset;
	} else {
		created->start.position = (uintptr_t)layout->address;
	}
	if (is_backed(layout) && backing_create(created)) {
		free(created);
		return -ENOMEM;
	}
	if (created->backing && ranges_are_sanitized())
		created->intact_length = 0;
	guard_install();
	error = publish(pd, created, region);
	if (!error)
		dma_map(created);
	return error;
}

int window_create(struct pd *pd, enum region_kind kind, struct region **window)
{
	struct region *created;

	if (kind != REGION_WINDOW_1 && kind != REGION_WINDOW_2)
		return refuse(EINVAL, "window: type %d is neither 1 nor 2", kind);
	created = calloc(1, sizeof(*created));
	if (!created)
		return -ENOMEM;
	created->kind = kind;
	return publish(pd, created, window);
}

int region_revoke(struct region *region)
{
	struct key_table *keys = region->pd->keys;
	unsigned int windows;

	spin_lock(&keys->lock);
	windows = region->windows;
	if (!windows) {
		keys_remove(keys, region);
		if (region->parent)
			region->parent->windows--;
	}
	spin_unlock(&keys->lock);
	return windows ? refuse(EBUSY, "deregister: %u windows are bound to it", windows) : 0;
}

bool region_is_whole(const struct region *region)
{
	return backing_holds(region, region->start.position, region->length);
}

int region_pass_key(struct region *old, struct region *fresh)
{
	struct key_table *keys = old->pd->keys;
	unsigned int windows;

	spin_lock(&keys->lock);
	windows = old->windows;
	if (!windows)
		keys_exchange(keys, old, fresh);
	spin_unlock(&keys->lock);
	return windows ? refuse(EBUSY, "re-register: %u windows are bound to it", windows) : 0;
}

void region_free(struct region *region)
{
	if (region->backing) {
		spin_lock(&region->pd->keys->lock);
		backing_unwatch(region);
		spin_unlock(&region->pd->keys->lock);
		free(region->backing);
	}
	dma_unmap(region);
	region->pd->users--;
	free(region);
}
