/* SPDX-License-Identifier: BSD-3-Clause */
/* A link that keeps the numbered frames that are sent to it. */
#pragma once

#include "stack/base/link.h"

#define SINK_CAPACITY 4096
#define SINK_FRAME 64

struct sink {
	struct link_tx link;
	uint32_t room; /* how many frames in all it takes before it is full */
	uint32_t count;
	bool closed;
	uint8_t frames[SINK_CAPACITY][SINK_FRAME];
};

void sink_init(struct sink *sink);
uint32_t sink_number(const struct sink *sink, uint32_t place);

/* The frame is its number, and then zeros. Returns whether the link had room. */
bool send_numbered(struct link_tx *link, uint32_t number, uint32_t length);
