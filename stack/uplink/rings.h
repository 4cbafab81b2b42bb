/* SPDX-License-Identifier: BSD-3-Clause */
/* Waiting for a ring that the holder has opened, which the control thread must accept. */
#pragma once

#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/thread.h"
#include "stack/engine/engine.h"

#define RING_WAIT_NS (250 * MILLISECOND)
#define RING_POLL_US 100

/* Returns once the engine has a ring from that process, or after a while; on our threads, at once.
 */
static inline void engine_await_ring(struct engine *engine, pid_t from)
{
	uint64_t deadline_ns = clock_now_ns() + RING_WAIT_NS;

	while (!thread_is_ours() && clock_now_ns() < deadline_ns) {
		bool has_ring;

		engine_lock(engine);
		has_ring = engine->host.engine->receives_from(&engine->host, from);
		engine_unlock(engine);
		if (has_ring)
			return;
		usleep(RING_POLL_US);
	}
}
