/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link that loses, reorders, duplicates, corrupts, marks and delays frames. It does no I/O, and
 * knows only the time that flush() is given, so one seed always gives one run.
 */
#pragma once

#include "stack/base/counters.h"
#include "stack/base/link.h"
#include "stack/base/settings.h"

/*
 * Returns a link that takes whole frames and passes them to `inner`, which it then owns; or NULL
 * when memory runs out, and `inner` is still the caller's.
 *
 * A reordered frame goes after one to three later ones, or after 100 us. Corruption flips one bit
 * past the shortest envelope, so that it spares ARP, which no checksum guards.
 */
struct link_tx *fault_wrap(struct link_tx *inner, const struct fault_settings *settings,
			   struct counters *counters);
