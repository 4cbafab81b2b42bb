/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * These go around a call that gives pages back to the kernel. Each returns only when no engine is
 * copying to or from those pages. They keep errno, and may be called inside an allocator.
 */
#pragma once

#include "stack/mem/backing.h"

/* From now on, an access by key to the pages that the call should take is refused. */
struct page_loss unmapping_begin(struct span expected);

/* `lost` is what the call did take. */
void unmapping_end(const struct page_loss *loss, struct span lost);
