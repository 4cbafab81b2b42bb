/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A datagram for a group, or for QP1 on this host, names no one process. It is built in this link,
 * which copies it to each that it is for by the end of the next flush, and so before it completes.
 * Capture and faults see it once, as they would on its way to a switch.
 */
#pragma once

#include "stack/host/peers.h"

struct fanout {
	struct peer peer;
	struct link_tx link;
	uint32_t length; /* of the frame that has yet to be copied; or 0 */
	uint8_t frame[FRAME_MAX];
};

/* With the engine held. It never fails, but may lead nowhere. */
struct egress *fanout_egress(struct host *host);
