/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/turns.h"

/* A leader is woken too, so that it leaves the engine to the next. */
void turns_pass(struct turns *turns)
{
	struct taker *next;

	if (list_empty(&turns->line))
		return;
	next = container_of(turns->line.next, struct taker, node);
	list_remove(&next->node);
	if (turns->leader)
		turns->wake(turns->leader);
	turns->leader = NULL;
	turns->holder = next->thread;
	turns->since_ns = NEVER;
	turns->wake(next);
}

static bool is_vacant(const struct turns *turns, uint64_t now_ns)
{
	return !turns->holder ||
	       (!turns->leader && now_ns - MIN(turns->since_ns, now_ns) > TURN_NS);
}

bool turns_begin_wait(struct turns *turns, struct taker *taker, uint64_t now_ns)
{
	if (turns->holder == taker->thread || (taker->streams && is_vacant(turns, now_ns))) {
		turns->holder = taker->streams ? taker->thread : NULL;
		turns_pass(turns);
		if (turns->holder == taker->thread)
			turns->leader = taker;
	}
	return !taker->streams || turns->leader == taker;
}

bool turns_end_wait(struct turns *turns, struct taker *taker, uint64_t now_ns)
{
	if (list_linked(&taker->node))
		list_remove(&taker->node);
	if (turns->holder != taker->thread)
		return false;
	turns->leader = NULL;
	turns->since_ns = now_ns;
	return true;
}

void turns_note_ready(struct turns *turns, struct taker *taker)
{
	if (turns->leader == taker)
		turns->leader = NULL;
	if (!taker->streams || turns->holder == taker->thread) {
		turns->wake(taker);
		return;
	}
	if (!list_linked(&taker->node))
		list_append(&turns->line, &taker->node);
	if (!turns->holder || turns->leader)
		turns_pass(turns);
}
