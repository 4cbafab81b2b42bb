/* SPDX-License-Identifier: BSD-3-Clause */
/* The buffers of every queue's outstanding receives, of which no two overlap. Under queues_lock().
 */
#pragma once

#include "stack/base/list.h"
#include "stack/check/trace.h"
#include "stack/mem/intervals.h"

struct receive_buffer {
	struct list node; /* its holder's to use */
	struct interval interval;
	uint64_t wr_id;
	bool held;
	bool first; /* of its request */
	struct post_site site;
};

/* One that is held and overlaps `span`, which is not empty; or NULL. */
struct receive_buffer *buffers_find(struct span span);

/* Returns NULL if there is no memory, or if `*other` overlaps it. `span` may be empty. */
struct receive_buffer *buffer_take(struct span span, struct receive_buffer **other);
void buffer_release(struct receive_buffer *buffer);
