/* SPDX-License-Identifier: BSD-3-Clause */
/* Binding and invalidating memory windows (IBTA 10.6.7.2). */
#include <errno.h>

#include "stack/mem/access.h"

#define ACCESS_REMOTE_CHANGE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define ACCESS_REMOTE (ACCESS_REMOTE_CHANGE | IBV_ACCESS_REMOTE_READ)

/* A window is intact as long as its region is. */
static const char *resolve_bound(struct region *window, uint32_t key, uint64_t iova,
				 uint64_t length, unsigned int access, struct cursor *cursor)
{
	store_relaxed(&window->intact_length,
		      load_relaxed(&window->parent->intact_length) ? window->length : 0);
	return region_resolve(window, key, iova, length, access, cursor);
}

const char *window_resolve(struct region *window, uint32_t serial, uint32_t key, uint64_t iova,
			   uint64_t length, unsigned int access, struct cursor *cursor)
{
	const char *cause;

	spin_lock(&window->lock);
	if (!window->parent)
		cause = "the window is not bound";
	else if (window->kind == REGION_WINDOW_2 && window->bound_to != serial)
		cause = "the window is bound to another queue pair";
	else
		cause = resolve_bound(window, key, iova, length, access, cursor);
	spin_unlock(&window->lock);
	return cause;
}

static void set_parent(struct region *window, struct region *parent)
{
	if (window->parent)
		window->parent->windows--;
	window->parent = parent;
	if (parent)
		parent->windows++;
}

static const char *check_window(const struct pd *pd, const struct region *window,
				const struct window_bind *bind)
{
	if (!window || window->pd != pd || window->kind == REGION_MEMORY ||
	    window->kind != bind->kind)
		return "there is no window of that type in the protection domain";
	if (window->kind == REGION_WINDOW_2 && window->parent)
		return "a type 2 window must be invalidated first";
	if (window->kind == REGION_WINDOW_2 && !bind->length)
		return "a type 2 window cannot be empty";
	if (window->kind == REGION_WINDOW_1 && bind->access & IBV_ACCESS_ZERO_BASED)
		return "a type 1 window cannot be zero-based";
	return NULL;
}

/* Gives the region, unless the bind is empty, and where in it the window starts. */
static const char *check_bind(const struct pd *pd, const struct window_bind *bind,
			      struct region **region, struct cursor *start)
{
	unsigned int needed = IBV_ACCESS_MW_BIND |
			      (bind->access & ACCESS_REMOTE_CHANGE ? IBV_ACCESS_LOCAL_WRITE : 0);
	const char *cause = check_window(pd, keys_find(pd->keys, bind->window_key), bind);

	if (cause || !bind->length)
		return cause;
	*region = keys_find(pd->keys, bind->region_key);
	if (!*region || (*region)->pd != pd || (*region)->kind != REGION_MEMORY)
		return "there is no such region in the protection domain";
	return region_resolve(*region, bind->region_key, bind->address, bind->length, needed,
			      start);
}

const char *window_bind_flaw(const struct pd *pd, const struct window_bind *bind)
{
	struct region *region;
	struct cursor start;
	const char *cause;

	spin_lock(&pd->keys->lock);
	cause = check_bind(pd, bind, &region, &start);
	spin_unlock(&pd->keys->lock);
	return cause;
}

static int bind_locked(const struct pd *pd, uint32_t serial, const struct window_bind *bind)
{
	struct region *window = keys_find(pd->keys, bind->window_key);
	struct region *region = NULL;
	struct cursor start = {0};

	if (check_bind(pd, bind, &region, &start))
		return -EINVAL;
	spin_lock(&window->lock);
	set_parent(window, region);
	store_relaxed(&window->key,
		      (bind->window_key & ~KEY_LOW_BYTE) | (bind->new_key & KEY_LOW_BYTE));
	window->access = bind->access & ACCESS_REMOTE;
	window->bound_to = serial;
	window->iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address;
	window->length = bind->length;
	window->start = start;
	spin_unlock(&window->lock);
	return 0;
}

int window_bind(const struct pd *pd, uint32_t serial, const struct window_bind *bind)
{
	int error;

	spin_lock(&pd->keys->lock);
	error = bind_locked(pd, serial, bind);
	spin_unlock(&pd->keys->lock);
	return error;
}

int window_invalidate(const struct pd *pd, uint32_t serial, uint32_t key)
{
	struct region *window;
	bool valid;

	spin_lock(&pd->keys->lock);
	window = keys_find(pd->keys, key);
	valid = window && window->pd == pd && window->kind == REGION_WINDOW_2 &&
		load_relaxed(&window->key) == key &&
		(!window->parent || window->bound_to == serial);
	if (valid) {
		spin_lock(&window->lock);
		set_parent(window, NULL);
		spin_unlock(&window->lock);
	}
	spin_unlock(&pd->keys->lock);
	return valid ? 0 : -EINVAL;
}
