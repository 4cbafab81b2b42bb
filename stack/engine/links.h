/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Giving an engine its links, for stack/uplink. These calls take the engine themselves, and are
 * safe from any thread that holds none.
 */
#pragma once

#include "stack/base/link.h"

struct engine;

/* What the holder of a port lets other processes send through it. */
struct outbound_policy {
	/* Judges a private copy of a frame, which is known to be RoCEv2. The engine is held. */
	bool (*admits)(const uint8_t *frame, uint32_t length);
};

/* The engine owns the link from here on. Returns 0, or -errno and leaves it to the caller. */
int engine_add_receiver(struct engine *engine, struct link_rx *link);

/*
 * Sends everything that leaves the host through `link`: a port's queue, or with NULL, nowhere. The
 * engine owns it, and closes the one before. With no `policy`, it sends nothing for others.
 */
int engine_set_uplink(struct engine *engine, struct link_tx *link,
		      const struct outbound_policy *policy);
/* The same, through the process that holds the uplink and has `holder_qpn` as its home. */
int engine_borrow_uplink(struct engine *engine, uint32_t holder_qpn);

/* Returns once the uplink will read no more of the payloads that were attached so far. */
void engine_recall_payloads(struct engine *engine);

/* Sends a whole frame, such as an ARP request, on the uplink. -EAGAIN when that is full. */
int engine_send_frame(struct engine *engine, const void *frame, uint32_t length);

/* A QPN in a block that this engine holds. */
uint32_t engine_home_qpn(const struct engine *engine);

/* The CPU of its pinned poll loop, or -1. */
int engine_cpu(const struct engine *engine);
