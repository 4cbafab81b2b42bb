/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One engine's view of this host: the QPN blocks that it has leased, and the peers that it can send
 * to. Only the holder of that engine touches it.
 */
#pragma once

#include "stack/host/fanout.h"
#include "stack/host/leases.h"
#include "stack/host/peers.h"
#include "stack/host/upcalls.h"

struct host {
	struct transport *transport;
	const struct engine_upcalls *engine;
	const struct frame_monitor *monitor;
	uint64_t capture_id; /* names the capture file; 0 while frames are not captured */
	uint32_t gsi_psn;
	struct lease_table leases;
	struct peer_table peers;
	struct fanout fanout;
};

static inline void host_count(struct host *host, enum counter counter)
{
	count(&host->transport->counters, counter);
}
