/* SPDX-License-Identifier: BSD-3-Clause */
/* What this room asks of the rooms above it. */
#pragma once

#include <sys/types.h>

#include "stack/base/counters.h"
#include "stack/base/link.h"

struct host;

/* The engine that owns the `struct host`. */
struct engine_upcalls {
	/* Take and release the engine, for callbacks on the control thread. */
	void (*enter)(struct host *host);
	void (*leave)(struct host *host);
	/* With the engine held. On success the engine owns the link. Returns 0 or -errno. */
	int (*add_receiver)(struct host *host, struct link_rx *link);
	/* With the engine held: whether that process has a link to it. */
	bool (*receives_from)(struct host *host, int process);
};

/* Capture and fault injection, from stack/observe. Both are called with the engine held. */
struct frame_monitor {
	/* Returns `link` itself, a link that wraps and owns it, or NULL when memory runs out. */
	struct link_tx *(*wrap)(struct link_tx *link, struct counters *counters);
	/* Records a whole frame that came over `link`, or with NULL, one that was rebuilt here. */
	void (*capture)(const struct link_rx *link, const uint8_t *frame, uint32_t length,
			bool outgoing);
};

/* What other users of a served adapter may send, from stack/uplink. */
struct link_filter {
	/* Returns `link` itself, a link that wraps and owns it, or NULL when memory runs out. */
	struct link_rx *(*wrap)(struct link_rx *link, uid_t user);
};
