/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/fork.h"

#include "stack/base/spinlock.h"

uint8_t fork_generation = 1;

static struct fork_handlers *oldest;
static struct fork_handlers *newest;

void fork_follow(struct fork_handlers *handlers)
{
	handlers->older = newest;
	*(newest ? &newest->newer : &oldest) = handlers;
	newest = handlers;
	pthread_atfork(handlers->before, handlers->in_parent, handlers->in_child);
}

void fork_pretend(void)
{
	for (const struct fork_handlers *each = newest; each; each = each->older)
		if (each->before)
			each->before();
	for (const struct fork_handlers *each = oldest; each; each = each->newer)
		each->in_child();
}

static void begin_generation(void)
{
	fork_generation = fork_generation % UINT8_MAX + 1;
}

CONSTRUCTOR(RANK_DESCRIPTORS - 1) static void count_generations(void)
{
	pthread_atfork(NULL, NULL, begin_generation);
}
