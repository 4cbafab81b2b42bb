/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which objects each context has. As a kernel would, the registry holds the process to the
 * device's limits, and destroys what is left in a context that is closed. Safe from any thread.
 */
#pragma once

#include "stack/base/list.h"

/* An object uses only objects of later kinds. */
enum object_kind {
	OBJECT_QP,
	OBJECT_AH,
	OBJECT_MW,
	OBJECT_SRQ,
	OBJECT_MR,
	OBJECT_CQ,
	OBJECT_CHANNEL,
	OBJECT_XRCD,
	OBJECT_PARENT_DOMAIN,
	OBJECT_TD,
	OBJECT_PD,
	OBJECT_KINDS
};

/* The first member of every object. */
struct object {
	struct list node;
	const struct object_class *class;
	uint32_t handle;
	atomic_uint users; /* other objects that need this one, where the adapter cannot know */
	struct lifetime *lifetime; /* under --check */
};

struct object_class {
	enum object_kind kind;
	size_t size;
	/* Undoes all but object_create(). Returns 0, or -errno having changed nothing. */
	int (*release)(struct object *object);
};

struct registry {
	struct list objects[OBJECT_KINDS];
};

void registry_init(struct registry *registry);

/* Destroys every object. Returns false if one refused. */
bool registry_clear(struct registry *registry);

/* How many objects of a kind the process may have. */
int registry_limit(enum object_kind kind);

/* The driver's lock for its lists. A notifier may take it, so call nothing under it. */
void registry_lock(void);
void registry_unlock(void);

/* Returns a zeroed object, or NULL with errno set. */
void *object_create(struct registry *registry, const struct object_class *class);

/* Undoes object_create() alone, and returns NULL with errno set from `error`. */
void *object_abandon(struct object *object, int error);

/* Returns 0, or the positive errno as the verbs do: EBUSY if the object has users. */
int object_destroy(struct object *object);

static inline void object_hold(struct object *object)
{
	atomic_fetch_add(&object->users, 1);
}

static inline void object_drop(struct object *object)
{
	atomic_fetch_sub(&object->users, 1);
}
