/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Selective repeat, between two ends that have agreed on it: docs/congestion.md has the format.
 *
 * Each end keeps what arrives after a gap in a reorder queue, and acts on it only in order, so the
 * application sees what go-back-N would show it. The requester alone decides what is sent again:
 * the requests that the responder reports missing, and a READ of one packet for each response that
 * it misses itself.
 */
#pragma once

#include "stack/transport/qp.h"

#define RESENDS_MAX 64
#define SELECTIVE_OFFERS_MAX 3

struct resend {
	uint32_t psn;
	uint32_t followed_by; /* the next new PSN at that time */
};

/* A queue pair has this from the first gap after both ends have agreed. */
struct selective {
	/* The responder's. */
	struct reorder_queue requests;
	struct reorder_queue
		rereads;   /* requests for one response again, which go ahead of all others */
	uint32_t seen_end; /* one past the highest request that has arrived */
	bool gap_open;	   /* `seen_end` is ahead of the expected PSN */

	/* The requester's, which mean something while it is repairing. */
	struct reorder_queue responses;
	uint32_t executed_end;	 /* the peer has answered all before this */
	uint32_t reported_end;	 /* the peer's `seen_end` */
	struct psn_set reported; /* the requests on the peer's reorder queue */
	uint32_t response_sweep; /* what was missing before these has been sent again */
	uint32_t request_sweep;
	uint32_t resends_oldest;
	uint32_t resends_made;
	uint32_t paid_psn; /* losses before these two have halved the window already */
	uint32_t paid_resends;
	struct resend resends[RESENDS_MAX]; /* those that may still be on their way */
};

/*
 * Whether this resend or NAK is to carry the signature. A card may drop packets that have reserved
 * bits set, so a peer that has never shown its own is sent only a few.
 */
static inline bool selective_offer(struct qp *qp)
{
	if (qp->selective_agreed)
		return true;
	if (qp->transport->go_back_n || qp->selective_offers == SELECTIVE_OFFERS_MAX)
		return false;
	qp->selective_offers++;
	return true;
}

/* A packet has carried the reserved BTH bits by which a uroce end offers selective repeat. */
COLD void selective_agree(struct qp *qp);
/* Returns whether the queue pair has its `selective`, which this makes if need be and it may. */
bool selective_prepare(struct qp *qp);
/* Gives every packet in its reorder queues back to the pool. */
void selective_clear(struct qp *qp);

/* For the responder: queues a request that came early. False if it is out of range. */
bool selective_keep_request(struct qp *qp, const struct packet *packet);
/* False if the link is full. */
bool selective_send_report(struct qp *qp);

/* For the requester, whose PSNs these are. */

/* Every response before `end` has left the peer. `packet` may be NULL, or the last of them. */
void selective_note_answered(struct qp *qp, uint32_t end, const struct packet *packet);
/* The peer expects `psn`, and `report` says what it has beyond that. */
void selective_note_report(struct qp *qp, uint32_t psn, const struct packet *report);
/* Follows those two, and any progress while repairing. */
void selective_review(struct qp *qp);
/* After a silence, whatever is missing is sent once more. */
void selective_forget_resends(struct qp *qp);
/* Ends the repairs, as before going back. */
void selective_give_up(struct qp *qp);
/* Sends what is missing, and takes each packet from `*budget`. Clears that if the window is full.
 */
enum turn selective_repair(struct qp *qp, int32_t *budget);
