/* SPDX-License-Identifier: BSD-3-Clause */
/* Links that have gone idle cost a round nothing, and are still heard. */
#include <criterion/criterion.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/engine/engines.h"
#include "test/adapter/pair.h"
#include "test/engine/stranger.h"

#define LINKS 40

static struct link_tx *links[LINKS];

static size_t active_links(void)
{
	size_t count = 0;

	engine_lock(inline_engine);
	list_for_each(node, &inline_engine->receivers.active)
		count++;
	engine_unlock(inline_engine);
	return count;
}

static void let_links_go_idle(void)
{
	cr_assert_eq(adapter_start(), 0);
	for (size_t i = 0; i < LINKS; i++)
		links[i] = link_stranger();
	while (active_links())
		adapter_poll();
}

/* The sender is never flushed again, so it rings only if the link was armed. */
static void send_runt(struct link_tx *link)
{
	memset(link->ops->reserve(link, 4, FRAME_BARE), 0, 4);
	link->ops->flush(link, 0);
}

Test(receivers, a_poller_finds_each_idle_link_and_visits_only_the_active, .timeout = TEST_SECONDS) {
	let_links_go_idle();
	for (size_t i = 0; i < LINKS; i++) {
		send_runt(links[i * 7 % LINKS]);
		engine_lock(inline_engine);
		for (size_t round = 0; round < LINKS; round++)
			engine_round(inline_engine);
		cr_assert_eq(adapter_counter(COUNTER_BAD_LENGTH), i + 1);
		engine_unlock(inline_engine);
		cr_assert_leq(active_links(), i + 1);
	}
}

Test(receivers, an_idle_link_wakes_a_sleeping_engine_each_time, .timeout = TEST_SECONDS) {
	let_links_go_idle();
	for (size_t i = 0; i < 6; i++) {
		while (active_links())
			adapter_poll();
		adapter_rest();
		while (!custody_keeper_sleeps(&inline_engine->custody))
			usleep(1000);
		send_runt(links[i % 2 * (LINKS - 1)]);
		while (adapter_counter(COUNTER_BAD_LENGTH) == i)
			usleep(1000);
		cr_assert_eq(adapter_counter(COUNTER_BAD_LENGTH), i + 1);
	}
}
