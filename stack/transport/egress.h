/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The scheduler's queues. An egress is a link, and the destinations that wait for a turn on it. A
 * destination is one process on the far side, and the queue pairs that wait for a turn to send to
 * it.
 */
#pragma once

#include <infiniband/verbs.h>

#include "stack/base/link.h"

struct path;

/* A requester waits in the lane that suits its next message. */
enum lane {
	LANE_SHORT,
	LANE_BULK,
	LANES,
};

/*
 * Packets in flight are counted for each destination, so a silent peer can fill only its own
 * window. Invariant: the sum of `charged` over its queue pairs equals the sum of `in_flight`.
 */
struct destination {
	struct egress *egress;
	struct list waiting[LANES];
	uint32_t in_flight[LANES];
	struct list node;      /* in the egress's `ready` while one of its lanes may send */
	int32_t deficit;       /* packets left of its turn */
	enum lane last_lane;   /* that was served */
	uint32_t bulk_limit;   /* on in_flight[LANE_BULK], while bulk yields to short messages */
	uint32_t since_ending; /* packets of bulk, since the last of any such message */

	uint32_t answers;	     /* packets that it has ever acknowledged; this wraps */
	uint64_t answered_ns;	     /* when it last answered any queue pair */
	uint64_t fresh_until_ns;     /* it has answered a packet that left this late */
	uint64_t silent_since_ns;    /* 0 unless it has been found to answer nobody */
	uint64_t unlimited_until_ns; /* `bulk_limit` is lifted, since overdue packets were filling
					it */
	uint64_t next_probe_ns;	     /* while it answers nobody, its queue pairs share the probes */
	uint64_t next_retry_ns;	     /* see retry_slot_ns() */
	uint64_t stall_ns;	     /* the longest silence that it has lately come back from */
	uint64_t stall_ended_ns;
	uint64_t late_until_ns; /* see lateness.h */
	uint64_t own_notice_ns;
	bool swamped;	   /* a timeout has passed even so */
	bool host_reached; /* our packets were getting through at the last notice */

	union ibv_gid address;
	uint32_t qpn_block;
	struct list members;   /* a remote one's queue pairs */
	struct list same_host; /* a ring of those with its address */
};

#define EGRESS_NO_LIMIT INT32_MAX

struct egress {
	struct link_tx *link;
	struct list acks;	/* responders that owe only an ACK or a NAK */
	struct list responders; /* those that owe responses to READs or atomics */
	struct list ready;	/* destinations */
	uint32_t
		busy_destinations; /* those with packets in flight, which share the link's window */
	uint32_t in_flight;	   /* to all of them */
	/* See overload.h. */
	uint32_t limit; /* on `in_flight` */
	uint32_t limit_credit;
	uint64_t limit_cut_ns;
	uint64_t overloaded_until_ns;
	uint64_t excused_until_ns;
	uint64_t next_notice_ns; /* see lateness.h */

	bool responders_first;
	uint64_t flush_ns;	/* when the link needs its next flush */
	uint64_t full_since_ns; /* since when the link has taken nothing; or 0 */
	uint64_t retry_ns;	/* when to try a full link again */
	struct list node;	/* in `active_egresses` while any of that is pending */
	struct list referring;	/* in the transport's list, once its link has had a reference */

	/* When bulk, and a lone short message, were last sent. See egress_note_lone_message(). */
	uint64_t bulk_sent_ns;
	uint64_t lone_sent_ns;
	uint64_t yielding_until_ns;

	/* For a link that stands for several: whether a datagram may go that way now. Or NULL. */
	bool (*has_room)(struct egress *egress, const struct path *path);

	struct destination local;      /* a link to a process on this host has no other */
	struct destination unreliable; /* for UC and UD, which have nothing in flight */
	void *remote;		       /* a tsearch() tree of destinations */
};

void egress_init(struct egress *egress, struct link_tx *link);

static inline bool egress_may_send_requests(const struct egress *egress)
{
	return !list_empty(&egress->ready) && egress->in_flight < egress->limit;
}

static inline bool egress_has_waiters(const struct egress *egress)
{
	return !list_empty(&egress->ready) || !list_empty(&egress->acks) ||
	       !list_empty(&egress->responders);
}
