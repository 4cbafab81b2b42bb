/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/counters.h"

#include <pthread.h>

#include "stack/base/fork.h"

const struct counter_description counter_descriptions[COUNTERS] = {
#define COUNTER(id, name, meaning) {name, meaning},
#include "stack/base/counters.def"
#undef COUNTER
};

struct counters shared_counters;

static void in_child(void)
{
	for (size_t i = 0; i < COUNTERS; i++)
		store_relaxed(&shared_counters.value[i], 0);
}

CONSTRUCTOR(RANK_DESCRIPTORS) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
