/* SPDX-License-Identifier: BSD-3-Clause */
/* The process's key table, the protection domains over it, and the end of registered memory. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "stack/adapter/adapter.h"
#include "stack/adapter/unmapping.h"
#include "stack/base/allocation.h"
#include "stack/base/fork.h"
#include "stack/engine/engines.h"
#include "stack/engine/flush.h"
#include "stack/transport/single_copy.h"

/* Made at first use, and only touched as far as it fills. */
static struct key_table *keys;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct key_table *key_table(void)
{
	struct key_table *table;

	pthread_mutex_lock(&lock);
	if (!keys) {
		table = mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (table != MAP_FAILED)
			keys = table;
	}
	table = keys;
	pthread_mutex_unlock(&lock);
	return table;
}

void pds_abandon(void)
{
	struct key_table *table;

	pthread_mutex_lock(&lock);
	table = keys;
	keys = NULL;
	pthread_mutex_unlock(&lock);
	if (table)
		munmap(table, sizeof(*table));
}

int pd_create(struct pd **pd)
{
	struct key_table *table = key_table();

	*pd = table ? calloc(1, sizeof(**pd)) : NULL;
	if (!*pd)
		return -ENOMEM;
	(*pd)->keys = table;
	return 0;
}

int pd_destroy(struct pd *pd)
{
	if (pd->users)
		return refuse(EBUSY, "%u objects still use the protection domain", pd->users);
	free(pd);
	return 0;
}

/* A card would by now have read the memory of posts that still wait here. */
int region_destroy(struct region *region)
{
	int error;

	engines_quiesce();
	error = region_revoke(region);
	if (error)
		return error;
	engines_quiesce();
	region_free(region);
	return 0;
}

/*
 * An allocator unmaps too. An engine's holder may then be this very thread, or be asleep on the
 * allocator's lock, and in neither case is it in the middle of a copy.
 */
static void visit_engines(void (*visit)(struct engine *engine))
{
	bool was_barred = allocator_is_barred;
	int error = errno;

	allocator_is_barred = true;
	for (unsigned int i = 0; i < engines_count(); i++) {
		if (engine_lock_unless_stuck(engines_at(i))) {
			visit(engines_at(i));
			engine_unlock(engines_at(i));
		}
	}
	allocator_is_barred = was_barred;
	errno = error;
}

static void end_accesses(struct engine *engine)
{
	single_copy_recall_all(&engine->transport);
}

struct page_loss unmapping_begin(struct span expected)
{
	struct page_loss loss;

	if (backing_overlaps(expected) && adapter_runs_here())
		visit_engines(engine_send_waiting_posts);
	if (page_loss_begin(&loss, expected))
		visit_engines(end_accesses);
	return loss;
}

void unmapping_end(const struct page_loss *loss, struct span lost)
{
	if (page_loss_end(loss, lost))
		visit_engines(end_accesses);
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
	if (keys)
		spin_lock(&keys->lock);
}

static void after_fork(void)
{
	if (keys)
		spin_unlock(&keys->lock);
	pthread_mutex_unlock(&lock);
}

CONSTRUCTOR(RANK_MEMORY) static void follow_forks(void)
{
	FOLLOW_FORKS(before_fork, after_fork, after_fork);
}
