/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/registry.h"

#include <pthread.h>
#include <stdlib.h>

#include "stack/abi/verbs/checking.h"
#include "stack/abi/verbs/edge.h"
#include "stack/base/fork.h"
#include "stack/check/finding.h"
#include "stack/check/lifetimes.h"
#include "stack/transport/limits.h"

static const struct {
	const char *name;
	int limit;
} kinds[OBJECT_KINDS] = {
	[OBJECT_QP] = {"queue pair", LIMIT_QPS},
	[OBJECT_AH] = {"address handle", 1 << 20},
	[OBJECT_MW] = {"memory window", 1 << 18},
	[OBJECT_SRQ] = {"shared receive queue", 1 << 16},
	[OBJECT_MR] = {"memory region", 1 << 19},
	[OBJECT_CQ] = {"completion queue", 1 << 18},
	[OBJECT_CHANNEL] = {"completion channel", 1 << 18},
	[OBJECT_XRCD] = {"XRC domain", 1 << 16},
	[OBJECT_PARENT_DOMAIN] = {"parent domain", 1 << 18},
	[OBJECT_TD] = {"thread domain", 1 << 18},
	[OBJECT_PD] = {"protection domain", 1 << 18},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int population[OBJECT_KINDS];
static uint32_t next_handle;

void registry_lock(void)
{
	pthread_mutex_lock(&lock);
}

void registry_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

int registry_limit(enum object_kind kind)
{
	return kinds[kind].limit;
}

void registry_init(struct registry *registry)
{
	for (int kind = 0; kind < OBJECT_KINDS; kind++)
		list_init(&registry->objects[kind]);
}

static void report_leftovers(struct registry *registry)
{
	for (int kind = 0; kind < OBJECT_KINDS; kind++)
		list_for_each(node, &registry->objects[kind])
			lifetime_outlast_device(container_of(node, struct object, node)->lifetime);
	findings_settle();
}

bool registry_clear(struct registry *registry)
{
	bool cleared = true;

	if (checking_is_on())
		report_leftovers(registry);
	for (int kind = 0; kind < OBJECT_KINDS; kind++)
		list_for_each(node, &registry->objects[kind])
			if (object_destroy(container_of(node, struct object, node)))
				cleared = false;
	return cleared;
}

void *object_create(struct registry *registry, const struct object_class *class)
{
	enum object_kind kind = class->kind;
	struct object *object = calloc(1, class->size);

	if (!object)
		return NULL;
	object->class = class;
	registry_lock();
	bool fits = population[kind] < kinds[kind].limit;

	if (fits) {
		population[kind]++;
		object->handle = next_handle++;
		list_append(&registry->objects[kind], &object->node);
	}
	registry_unlock();
	if (fits && checking_is_on())
		object->lifetime = lifetime_begin(kinds[kind].name);
	if (fits)
		return object;
	free(object);
	return as_null(refuse(ENOMEM, "create %s: the limit of %d is reached", kinds[kind].name,
			      kinds[kind].limit));
}

static void object_free(struct object *object)
{
	registry_lock();
	population[object->class->kind]--;
	list_remove(&object->node);
	registry_unlock();
	lifetime_end(object->lifetime);
	free(object);
}

void *object_abandon(struct object *object, int error)
{
	object_free(object);
	return as_null(error);
}

int object_destroy(struct object *object)
{
	unsigned int users = atomic_load(&object->users);
	int result = 0;

	if (users)
		result = refuse(EBUSY, "destroy %s: %u other objects use it",
				kinds[object->class->kind].name, users);
	else if (object->class->release)
		result = object->class->release(object);
	if (result)
		lifetime_refuse_end(object->lifetime, result);
	else
		object_free(object);
	return as_errno(result);
}

/* The lock nests inside all others, so it has the lowest rank. */
CONSTRUCTOR(RANK_DESCRIPTORS) static void follow_forks(void)
{
	FOLLOW_FORKS(registry_lock, registry_unlock, registry_unlock);
}
