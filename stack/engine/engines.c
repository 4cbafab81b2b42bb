/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/engines.h"

#include <errno.h>

#include "stack/base/fork.h"
#include "stack/engine/flush.h"
#include "stack/host/multicast.h"
#include "stack/transport/single_copy.h"

struct engine *_Atomic inline_engine;

static struct engine *engines[LIMIT_ENGINES];
static atomic_uint made;

int engines_add(struct engine_options options)
{
	int error;

	options.index = made;
	if (options.index == LIMIT_ENGINES)
		return -E2BIG;
	error = engine_create(&options, &engines[options.index]);
	if (error)
		return error;
	made++;
	if (options.cpu < 0)
		inline_engine = engines[options.index];
	return 0;
}

unsigned int engines_count(void)
{
	return made;
}

struct engine *engines_at(unsigned int index)
{
	return index < made ? engines[index] : NULL;
}

struct engine *const *engines_array(void)
{
	return engines;
}

void engines_lock(void)
{
	for (unsigned int i = 0; i < made; i++)
		engine_lock(engines[i]);
}

void engines_unlock(void)
{
	for (unsigned int i = made; i--;)
		engine_unlock(engines[i]);
}

void engines_quiesce(void)
{
	unsigned int questions[LIMIT_ENGINES];
	unsigned int count = made;

	if (count && engines[0]->mode != ENGINE_PINNED) {
		engine_lock(engines[0]);
		engine_send_waiting_posts(engines[0]);
		single_copy_recall_all(&engines[0]->transport);
		engine_unlock(engines[0]);
		return;
	}
	for (unsigned int i = 0; i < count; i++)
		questions[i] = lcore_ask_for_quiescence(engines[i]);
	for (unsigned int i = 0; i < count; i++)
		lcore_await_quiescence(engines[i], questions[i]);
}

void engines_read_counters(uint64_t totals[COUNTERS])
{
	for (size_t counter = 0; counter < COUNTERS; counter++) {
		totals[counter] = shared_counters.value[counter];
		for (unsigned int i = 0; i < made; i++)
			totals[counter] += engines[i]->transport.counters.value[counter];
	}
}

/* Their links are the parent's. The engines stay allocated, for inherited queue pairs point to
 * them. */
static void disown_in_child(void)
{
	for (unsigned int i = 0; i < made; i++)
		engines[i]->mode = ENGINE_INHERITED;
	engines_unlock();
	made = 0;
	inline_engine = NULL;
	multicast_forget();
}

CONSTRUCTOR(RANK_ENGINES) static void follow_forks(void)
{
	FOLLOW_FORKS(engines_lock, engines_unlock, disown_in_child);
}
