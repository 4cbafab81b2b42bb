/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * No signal handler runs while its thread is in the allocator. It may make socket calls, and under
 * --sdp those allocate. Or it may wait, as a collector's does, until every other thread has run its
 * own, which an engine's holder that waits for the allocator's lock never would.
 */
#pragma once

#include "stack/abi/sockets/sockets.h"
#include "stack/adapter/adapter.h"
#include "stack/mem/backing.h"

static ALWAYS_INLINE bool allocator_holds_signals(void)
{
	return sockets_in_use() || adapter_is_running() || backing_any();
}
