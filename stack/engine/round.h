/* SPDX-License-Identifier: BSD-3-Clause */
/* One round of an engine, in pieces that the three kinds of holder put together themselves. */
#pragma once

#include "stack/engine/engine.h"
#include "stack/engine/receive.h"
#include "stack/transport/lateness.h"

#define ENTRIES_PER_CLOCK 16

/*
 * Reading the clock costs as much as a small message, so it is done at one entry in
 * ENTRIES_PER_CLOCK. In between, the time lags by as long as those entries take.
 */
static ALWAYS_INLINE void keep_time(struct engine *engine)
{
	engine->transport.now_is_exact = false;
	if (unlikely(++engine->entries >= ENTRIES_PER_CLOCK ||
		     custody_keeper_sleeps(&engine->custody) ||
		     load_relaxed(&engine->exact_clock_users))) {
		engine->entries = 0;
		engine_read_clock(engine);
	}
}

/*
 * Takes a burst from each active link, and returns the number of frames. A port brings the frames
 * of all guests and drops what does not fit, so it gives as many bursts as the other links
 * together.
 */
static ALWAYS_INLINE unsigned int receivers_drain(struct engine *engine)
{
	struct link_rx *port = NULL;
	unsigned int received = 0;
	unsigned int rings = 0;

	for (struct list *node = engine->receivers.active.next; node != &engine->receivers.active;
	     node = node->next) {
		struct link_rx *link = receiver_at(node);

		if (link->looks_to_skip || !receiver_may_have_frames(link))
			continue;
		received += engine_receive(engine, link);
		link->empty_looks = 0;
		if (link->next_word)
			rings++;
		else
			port = link;
	}
	for (unsigned int more = 1; unlikely(rings > 1) && port && more; rings--)
		received += more = engine_receive(engine, port);
	return received;
}

/* The two halves of engine_round(). The first makes no system call. */
static ALWAYS_INLINE bool engine_has_work(struct engine *engine)
{
	engine->progress.posts_in_a_row = 0;
	if (receivers_look(&engine->receivers) ||
	    transport_deadline(&engine->transport) <= engine->transport.now_ns)
		return true;
	lateness_note_round(&engine->transport, &engine->host.peers.uplink.egress, false);
	return false;
}

static ALWAYS_INLINE unsigned int engine_work(struct engine *engine)
{
	struct transport *transport = &engine->transport;
	_Atomic uint64_t *sent = &transport->counters.value[COUNTER_SENT_PACKETS];
	uint64_t sent_before = load_relaxed(sent);
	unsigned int handled;

	transport_begin_round(transport);
	handled = receivers_drain(engine);
	if (transport_deadline(transport) <= transport->now_ns) {
		transport_expire(transport);
		transport_transmit(transport);
	}
	transport_publish(transport);
	handled += (unsigned int)(load_relaxed(sent) - sent_before);
	lateness_note_round(transport, &engine->host.peers.uplink.egress, handled);
	return handled;
}
