/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/observe/fault.h"

#include <string.h>

#include "stack/base/clock.h"
#include "stack/base/random.h"
#include "stack/wire/envelope.h"

#define SLOTS 512
#define OVERTAKERS_MAX 3
#define HOLD_NS (100 * MICROSECOND)
/* Ethernet, IPv4 and UDP; also the length of an ARP frame. */
#define SHORTEST_ENVELOPE 42

struct slot {
	uint64_t due_ns;
	uint32_t length;
	uint32_t flags;
	unsigned int copies;	 /* still to send */
	unsigned int overtakers; /* later frames that are to go first */
	uint8_t data[FRAME_MAX];
};

/* Slots from `sent` to `judged` wait for their time, and from there to `reserved` for a fate. */
struct fault_link {
	struct link_tx link;
	struct link_tx *inner;
	struct fault_settings settings;
	struct counters *counters;
	uint64_t random;
	uint32_t sent;
	uint32_t judged;
	uint32_t reserved;
	/* These four are for a link that does nothing but lose. */
	struct link_batcher batcher;
	unsigned int spared; /* frames that have been drawn to pass */
	bool loses_after;    /* the one after those has been drawn too */
	bool lost_last;
	struct slot held; /* the frame that is being overtaken, while it has copies */
	struct slot slots[SLOTS];
};

static struct fault_link *fault_of(struct link_tx *link)
{
	return container_of(link, struct fault_link, link);
}

static bool befalls(struct fault_link *fault, double chance)
{
	return chance > 0 && random_fraction(&fault->random) < chance;
}

/* The envelope is spared, or the packet might be routed to a stranger. */
static void corrupt(struct fault_link *fault, struct slot *slot)
{
	struct envelope_view view;
	enum counter cause;
	size_t spared = envelope_open(&view, slot->data, slot->length, &cause)
				? (size_t)(view.transport - view.frame)
				: SHORTEST_ENVELOPE;
	uint64_t bit = random_below(&fault->random, (slot->length - spared) * 8);

	count(fault->counters, COUNTER_FAULT_CORRUPTED);
	slot->data[spared + bit / 8] ^= 1U << bit % 8;
}

static void judge(struct fault_link *fault, struct slot *slot, uint64_t now_ns)
{
	const struct fault_settings *settings = &fault->settings;

	slot->due_ns = now_ns + settings->delay_ns;
	slot->copies = 0;
	slot->overtakers = 0;
	if (befalls(fault, settings->loss)) {
		count(fault->counters, COUNTER_FAULT_LOST);
		return;
	}
	slot->copies = 1;
	if (befalls(fault, settings->duplicate)) {
		count(fault->counters, COUNTER_FAULT_DUPLICATED);
		slot->copies = 2;
	}
	if (slot->length > SHORTEST_ENVELOPE && befalls(fault, settings->corrupt))
		corrupt(fault, slot);
	if (befalls(fault, settings->ecn) && envelope_mark_congested(slot->data, slot->length))
		count(fault->counters, COUNTER_FAULT_MARKED);
	if (befalls(fault, settings->reorder))
		slot->overtakers = 1 + (unsigned int)random_below(&fault->random, OVERTAKERS_MAX);
}

/* Returns false when the inner link is full; the slot then remembers what is left. */
static bool pass_on(struct fault_link *fault, struct slot *slot)
{
	for (; slot->copies; slot->copies--) {
		uint8_t *frame =
			fault->inner->ops->reserve(fault->inner, slot->length, slot->flags);

		if (!frame)
			return false;
		memcpy(frame, slot->data, slot->length);
	}
	return true;
}

static bool pass_on_due(struct fault_link *fault, uint64_t now_ns)
{
	struct slot *held = &fault->held;

	for (;; fault->sent++) {
		struct slot *slot = &fault->slots[fault->sent % SLOTS];

		if ((!held->overtakers || held->due_ns <= now_ns) && !pass_on(fault, held))
			return false;
		if (fault->sent == fault->judged || slot->due_ns > now_ns)
			return true;
		if (slot->overtakers && !held->copies) {
			count(fault->counters, COUNTER_FAULT_REORDERED);
			memcpy(held, slot, offsetof(struct slot, data) + slot->length);
			held->due_ns = now_ns + HOLD_NS;
			continue;
		}
		slot->overtakers = 0;
		if (!pass_on(fault, slot))
			return false;
		if (held->overtakers)
			held->overtakers--;
	}
}

static uint8_t *fault_reserve(struct link_tx *link, uint32_t length, uint32_t flags)
{
	struct fault_link *fault = fault_of(link);
	struct slot *slot = &fault->slots[fault->reserved % SLOTS];

	if (fault->reserved - fault->sent == SLOTS || length > FRAME_MAX)
		return NULL;
	fault->reserved++;
	slot->length = length;
	slot->flags = flags;
	return slot->data;
}

static void fault_cancel(struct link_tx *link)
{
	fault_of(link)->reserved--;
}

static uint64_t fault_flush(struct link_tx *link, uint64_t now_ns)
{
	struct fault_link *fault = fault_of(link);
	uint64_t next_ns;
	bool had_room;

	for (; fault->judged != fault->reserved; fault->judged++)
		judge(fault, &fault->slots[fault->judged % SLOTS], now_ns);
	had_room = pass_on_due(fault, now_ns);
	next_ns = fault->inner->ops->flush(fault->inner, now_ns);
	if (!had_room)
		return 0;
	if (fault->sent != fault->judged)
		next_ns = MIN(next_ns, fault->slots[fault->sent % SLOTS].due_ns);
	if (fault->held.copies)
		next_ns = MIN(next_ns, fault->held.due_ns);
	return next_ns;
}

/* How many of the next `most` frames come before the next one that is lost. */
static unsigned int count_spared(struct fault_link *fault, unsigned int most)
{
	while (fault->spared < most && !fault->loses_after) {
		fault->loses_after = befalls(fault, fault->settings.loss);
		fault->spared += !fault->loses_after;
	}
	return MIN(fault->spared, most);
}

/* Loss alone needs no copy of the frame, which would slow the link that is being measured. */
static uint8_t *lossy_reserve(struct link_tx *link, uint32_t length, uint32_t flags)
{
	struct fault_link *fault = fault_of(link);
	uint8_t *frame;

	fault->lost_last = !count_spared(fault, 1) && length <= FRAME_MAX;
	if (fault->lost_last) {
		count(fault->counters, COUNTER_FAULT_LOST);
		fault->loses_after = false;
		return fault->held.data;
	}
	frame = fault->inner->ops->reserve(fault->inner, length, flags);
	fault->spared -= frame && fault->spared;
	return frame;
}

static unsigned int lossy_reserve_several(struct link_tx *link, const uint32_t *lengths,
					  uint8_t **frames, unsigned int wanted)
{
	struct fault_link *fault = fault_of(link);
	unsigned int taken = count_spared(fault, wanted);

	if (!taken || fault->inner->batcher->link != fault->inner) {
		*frames = lossy_reserve(link, *lengths, 0);
		return *frames != NULL;
	}
	fault->lost_last = false;
	taken = fault->inner->batcher->reserve(fault->inner, lengths, frames, taken);
	fault->spared -= taken;
	return taken;
}

static void lossy_cancel(struct link_tx *link)
{
	struct fault_link *fault = fault_of(link);

	if (!fault->lost_last)
		fault->inner->ops->cancel(fault->inner);
}

static void fault_close(struct link_tx *link)
{
	struct fault_link *fault = fault_of(link);

	fault->inner->ops->close(fault->inner);
	free(fault);
}

struct link_tx *fault_wrap(struct link_tx *inner, const struct fault_settings *settings,
			   struct counters *counters)
{
	static const struct link_tx_ops ops = {fault_reserve, fault_cancel, fault_flush,
					       fault_close};
	static const struct link_tx_ops lossy_ops = {lossy_reserve, lossy_cancel, fault_flush,
						     fault_close};
	bool only_loses =
		!settings->delay_ns &&
		!(settings->reorder + settings->duplicate + settings->corrupt + settings->ecn > 0);
	struct fault_link *fault = calloc(1, sizeof(*fault));

	if (!fault)
		return NULL;
	fault->link = *inner;
	fault->link.ops = only_loses ? &lossy_ops : &ops;
	fault->link.takes_bare = false;
	fault->link.injects_faults = true;
	fault->inner = inner;
	fault->settings = *settings;
	fault->counters = counters;
	fault->random = settings->seed;
	if (only_loses && inner->batcher) {
		fault->batcher = (struct link_batcher){&fault->link, lossy_reserve_several};
		fault->link.batcher = &fault->batcher;
	}
	return &fault->link;
}
