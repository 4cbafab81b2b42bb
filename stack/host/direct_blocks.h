/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The blocks of QPNs whose owners take their frames from the wire themselves: see
 * stack/uplink/direct.h. Several processes may then see one frame, and only one may act on it.
 * Calls are safe from any thread.
 */
#pragma once

#include "stack/base/compiler.h"
#include "stack/net/roce_filter.h"

enum direct_role {
	DIRECT_NONE,   /* no other process sees our port's frames */
	DIRECT_HOLDER, /* acts for every block that is not listed */
	DIRECT_GUEST,  /* acts for those that it has listed */
};

extern _Atomic enum direct_role direct_role;

/* Returns 0 or -ENOSPC. */
int direct_blocks_add(uint32_t block, uint32_t owner);
void direct_blocks_withdraw(void);

/* Those of the living. It asks the kernel about each. */
struct block_set direct_blocks_list(void);

bool direct_blocks_leave_to_us(uint32_t qpn);

/* Whether this process is the one to act on a frame from the wire that is for the owner of `qpn`.
 */
static inline bool direct_is_our_task(uint32_t qpn)
{
	return likely(load_relaxed(&direct_role) == DIRECT_NONE) || direct_blocks_leave_to_us(qpn);
}
