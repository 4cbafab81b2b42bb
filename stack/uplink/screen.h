/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What one user of a served adapter may send to another, or through the holder. A frame that stays
 * on the host must come from one of its addresses, and no frame may speak for a third user's QPN
 * or TCP stream.
 */
#pragma once

#include <sys/types.h>

#include "stack/base/link.h"

/* Returns a link that owns `inner` and gives only what `user` may send; or NULL, for no memory. */
struct link_rx *screen_wrap(struct link_rx *inner, uid_t user);
