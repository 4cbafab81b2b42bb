/* SPDX-License-Identifier: BSD-3-Clause */
/* What each kind of work request sends, and how it completes. */
#pragma once

#include "stack/transport/send_queue.h"

enum work_flags {
	WORK_AWAITS_RESPONSE = 1 << 0, /* an ACK cannot complete it */
	WORK_LOCAL = 1 << 1,	       /* it sends nothing */
	WORK_EIGHT_BYTES = 1 << 2,
	WORK_IMMEDIATE = 1 << 3,
};

struct work_kind {
	uint8_t operation[4]; /* by first * 2 + last */
	uint8_t completion;   /* enum ibv_wc_opcode */
	uint8_t flags;
};

extern const struct work_kind work_kinds[];

static inline bool work_is(const struct send_wqe *wqe, enum work_flags flag)
{
	return work_kinds[wqe->opcode].flags & flag;
}
