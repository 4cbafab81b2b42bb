/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Zero-copy transmit: a payload is left in registered memory, for the link to read there.
 *
 * Only the first transmission of a reliable request goes that way. Its acknowledgement then proves
 * that it has been read, which is not so of a duplicate. And if the memory changes after the ICRC
 * is made, the peer drops the packet and the next try is a copy. The source of a READ may change at
 * any time, and an unreliable request completes as it is queued, so those are always copied.
 */
#pragma once

#include "stack/transport/qp.h"

static inline bool zero_copy_is_offered(const struct qp *qp, uint32_t length)
{
	const struct link_tx *link = qp->egress->link;

	return length >= LINK_ATTACH_FROM && link->attacher && link->attacher->link == link;
}

/*
 * Seals `frame`, whose packet has been built up to `hole`, with the bytes at `offset` in the
 * request as its payload. False if they must be copied in as usual.
 */
bool zero_copy_attach(struct qp *qp, const struct send_wqe *wqe, uint32_t psn, uint32_t offset,
		      uint8_t *frame, uint8_t *hole, uint32_t length);

/* Precedes giving up on requests that were sent but not acknowledged. */
void zero_copy_recall(const struct qp *qp);
