/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * On the default link, one frame may stand for a run of packets from the middle of a message, whose
 * payloads the receiver fetches from where they lie (struct link_referrer). The first and the last
 * packet go as ever, so receives, completions and the order of the last bytes are not touched. Each
 * end checks its own key, and the run has the PSNs of its packets. Resending is always by copy.
 */
#pragma once

#include "stack/transport/qp.h"

enum referral {
	REFERRAL_SENT,
	REFERRAL_AFTER_ONE, /* the next packet is a message's first or last */
	REFERRAL_DECLINED,
	REFERRAL_LINK_FULL,
};

static inline bool single_copy_is_wanted(const struct qp *qp)
{
	const struct link_tx *link = qp->egress->link;

	return unlikely(link->wants_references) && link->takes_bare;
}

/* These two are for a turn, which they may overdraw. The window has `room` packets. */
enum referral single_copy_request(struct qp *qp, int32_t room);
enum referral single_copy_respond(struct qp *qp, struct responder_resource *resource);

/* Follows the end of a key or of a page: no peer goes on reading the program's memory. */
void single_copy_recall_all(struct transport *transport);
/* The same for a queue pair that gives up on what it has sent. */
void single_copy_recall(const struct qp *qp);
/* Whether some peer has yet to fetch from this process. */
bool single_copy_is_pending(const struct transport *transport);

/* A run, as its frame describes it. */
struct referred_run {
	uint8_t opcode;
	uint32_t psn_word;
	uint32_t length;
};

/* Where the payloads go, once every check has passed; or NULL, to take the packets one by one. */
uint8_t *single_copy_find_target(struct qp *qp, const struct referred_run *run);
/* They are there now. */
void single_copy_advance(struct qp *qp, const struct referred_run *run);
