/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/observe/sink.h"

#include <string.h>

#include "stack/base/clock.h"

static uint8_t *sink_reserve(struct link_tx *link, uint32_t length UNUSED, uint32_t flags UNUSED)
{
	struct sink *sink = container_of(link, struct sink, link);

	return sink->count < sink->room ? sink->frames[sink->count++] : NULL;
}

static void sink_cancel(struct link_tx *link)
{
	container_of(link, struct sink, link)->count--;
}

static uint64_t sink_flush(struct link_tx *link UNUSED, uint64_t now_ns UNUSED)
{
	return NEVER;
}

static void sink_close(struct link_tx *link)
{
	container_of(link, struct sink, link)->closed = true;
}

void sink_init(struct sink *sink)
{
	static const struct link_tx_ops ops = {.reserve = sink_reserve,
					       .cancel = sink_cancel,
					       .flush = sink_flush,
					       .close = sink_close};

	memset(sink, 0, sizeof(*sink));
	sink->link = (struct link_tx){.ops = &ops, .window = 64, .takes_bare = true};
	sink->room = SINK_CAPACITY;
}

uint32_t sink_number(const struct sink *sink, uint32_t place)
{
	uint32_t number;

	memcpy(&number, sink->frames[place], sizeof(number));
	return number;
}

bool send_numbered(struct link_tx *link, uint32_t number, uint32_t length)
{
	uint8_t *frame = link->ops->reserve(link, length, 0);

	if (!frame)
		return false;
	memset(frame, 0, length);
	memcpy(frame, &number, sizeof(number));
	return true;
}
