/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/lifetimes.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/base/list.h"
#include "stack/check/finding.h"
#include "stack/check/regions.h"
#include "stack/mem/inner_lock.h"

struct lifetime {
	struct list node;
	const char *kind;
	pid_t maker; /* a forked child need not destroy what it inherits */
	struct trace made;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool inside;
static struct list living = LIST_INITIALIZER(living);
static atomic_bool any_begun;

struct lifetime *lifetime_begin(const char *kind)
{
	struct lifetime *lifetime = calloc(1, sizeof(*lifetime));

	if (!lifetime)
		return NULL;
	lifetime->kind = kind;
	lifetime->maker = getpid();
	trace_take(&lifetime->made);
	inner_lock(&lock, &inside);
	list_append(&living, &lifetime->node);
	inner_unlock(&lock, &inside);
	any_begun = true;
	return lifetime;
}

void lifetime_end(struct lifetime *lifetime)
{
	if (!lifetime)
		return;
	inner_lock(&lock, &inside);
	list_remove(&lifetime->node);
	inner_unlock(&lock, &inside);
	free(lifetime);
}

void lifetime_refuse_end(const struct lifetime *lifetime, int error)
{
	if (lifetime)
		finding_report(
			(struct finding){CHECK_DESTROY, .other_title = "it was made at",
					 .other = &lifetime->made},
			"this %s was not destroyed (%s): first destroy or detach what uses it",
			lifetime->kind, strerror(-error));
}

static void report_leak(const struct lifetime *lifetime, const char *when)
{
	if (!lifetime || lifetime->maker != getpid() || !finding_is_wanted(CHECK_LEAK))
		return;
	finding_report((struct finding){CHECK_LEAK, &lifetime->made, .more_follow = true},
		       "the %s made here was still there %s%s", lifetime->kind, when,
		       trace_passes_through(&lifetime->made, "librdmacm.")
			       ? ": librdmacm made it, so destroy each of its IDs and queue pairs"
			       : "");
}

void lifetime_outlast_device(const struct lifetime *lifetime)
{
	report_leak(lifetime, "when its device was closed");
}

static void report_leaks(int status UNUSED, void *argument UNUSED)
{
	if (!any_begun || !inner_lock(&lock, &inside))
		return;
	regions_report_unmapped();
	list_for_each(node, &living)
		report_leak(container_of(node, struct lifetime, node), "at exit");
	inner_unlock(&lock, &inside);
	findings_settle();
}

/*
 * Libraries destroy objects in their destructors, some of which run after ours. A handler that is
 * registered before the program starts, and tied to no library, runs after them all. The library is
 * linked never to be unloaded.
 */
CONSTRUCTOR(RANK_CALLBACKS) static void await_exit(void)
{
	on_exit(report_leaks, NULL);
}

HOLD_OVER_FORK(RANK_ABI, &lock, (void)0)
