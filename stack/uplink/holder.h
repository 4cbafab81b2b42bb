/* SPDX-License-Identifier: BSD-3-Clause */
/* Holding a DPDK port: opening it, giving its queues to the engines, and watching it. */
#pragma once

#include "stack/uplink/plan.h"
#include "stack/uplink/sharing.h"

/*
 * Opens the port and says what it is attached to. Returns 0, or -errno after one line with the
 * cause and the fix.
 */
int holder_open(const struct plan *plan, unsigned int engine_count, struct attachment *attachment);

/* May follow that at once, for a shared interface: see direct_invite(). */
void holder_invite(const struct plan *plan, const struct engines *engines);

/*
 * Follows holder_open(), once the port has been surveyed. Guests are admitted from `listener`,
 * and with `served`, from SERVED_NAME's listener `served_listener` too. Returns as above.
 */
int holder_run(const struct engines *engines, int listener, int served_listener,
	       const struct access *served);

/* Whether this process has opened the port. From any thread. */
bool holder_is_open(void);

/* For struct follower. It does nothing unless the port is open. */
void holder_surveyed(const struct survey *survey);
