/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A queue pair. Only the holder of its engine touches it, but for posting to its two queues.
 *
 * The requester's PSNs run free over 32 bits and are cut to 24 on the wire, so that a message of
 * 2^23 packets can be compared with its own start.
 */
#pragma once

#include "stack/mem/access.h"
#include "stack/transport/cq.h"
#include "stack/transport/limits.h"
#include "stack/transport/receive_queue.h"
#include "stack/transport/send_queue.h"
#include "stack/transport/transport.h"
#include "stack/wire/packet.h"

/* Beyond room in its windows, what the requester waits for. */
enum requester_state {
	REQUESTER_AWAITS_ACK, /* of whatever is in flight; nothing has gone wrong */
	/* It has gone back. Until something is acknowledged, a NAK is about the earlier packets. */
	REQUESTER_AWAITS_RESEND_ACK,
	REQUESTER_AWAITS_RNR_TIMER, /* it has gone back, and sends nothing before `timeout_at_ns` */
	REQUESTER_AWAITS_REPAIR,    /* of gaps, by selective repeat */
};

/* The timer is lazy: an acknowledgement only changes this state, and the timer acts on it later. */
enum silence_state {
	SILENCE_AWAITS_TIMER, /* there was progress, so the next firing starts the timeout afresh */
	SILENCE_AWAITS_PROBE_TIME,
	SILENCE_AWAITS_PROBE_ANSWER,
};

/* One packet at a time is timed. */
enum round_trip_state {
	ROUND_TRIP_AWAITS_SEND,
	ROUND_TRIP_AWAITS_ACK,	      /* of `timed_psn` */
	ROUND_TRIP_AWAITS_PROBED_ACK, /* the same, but timed from a probe, so perhaps too short */
};

struct requester {
	/* Places in the send queue, from the oldest to the newest. */
	uint32_t done;	/* the oldest request that has not completed */
	uint32_t next;	/* the request that holds `next_psn` */
	uint32_t fresh; /* the first request that has never been started */

	uint32_t unacked_psn;
	uint32_t next_psn;
	uint32_t high_psn; /* one past the highest ever sent */
	uint32_t passed;  /* PSNs from `unacked_psn` on that have arrived or are known to be lost */
	uint32_t window;  /* how many packets may be in flight beyond those */
	uint32_t charged; /* this queue pair's part of its destination's `in_flight` */
	int32_t deficit;  /* packets left of its turn */
	struct list node; /* in its destination's `waiting` */

	enum requester_state state : 8;
	enum silence_state silence : 8;
	enum round_trip_state timing : 8;
	uint8_t reads_oldest; /* with the next, the part of `read_ends` that is in use */
	uint8_t reads_count;
	uint8_t retries; /* used since the last progress, like the next */
	uint8_t rnr_retries;
	uint8_t excuses; /* see lateness.h */
	uint8_t overload_excuses;
	enum lane lane : 8;
	uint8_t lone_to_ignore; /* short messages that still count as part of its own bulk */
	/* Its packets are taken to have left the network, so they hold no room in the window. */
	bool overdue;
	bool timed_out;	    /* since the last progress */
	bool moved;	    /* to another engine, with packets in flight */
	bool loss_excused;  /* a single copy may fail, which is no fault of the link's */
	uint8_t extensions; /* of this timeout */
	struct timer timer;
	struct list unchecked; /* in the transport's list of that name, until `first_check_ns` */
	uint64_t first_check_ns;
	uint32_t lossy_packets; /* how many more must be acknowledged to forget the last loss */

	uint32_t timed_psn;
	uint64_t timed_at_ns;
	uint32_t round_trip_ns;
	uint32_t round_trip_variation_ns;
	uint32_t least_round_trip_ns;

	uint16_t window_credit; /* acknowledged packets that have not yet grown the window */
	uint16_t loss_pressure; /* rises at each repair, and falls at each acknowledged packet */
	uint32_t link_mark;	/* see struct link_reader */
	uint32_t answers_due;	/* the destination's `answers` once all ahead of ours have come */
	uint64_t quiet_since_ns;
	uint64_t probe_at_ns;
	uint64_t timeout_at_ns; /* also the end of a wait after an RNR NAK */
	uint64_t packets_resent;
	uint64_t saved_ack; /* see shown_ack_save(); or 0 */
	/* One past the last PSN of each READ or atomic in flight. */
	uint32_t read_ends[LIMIT_READS];
};

/* See resources.h. */
struct responder_resource {
	uint64_t value;	   /* READ: the address of the next byte. Atomic: the original value */
	uint64_t asked_ns; /* when its response was last begun */
	uint32_t rkey;
	uint32_t remaining; /* bytes */
	uint32_t first_psn;
	uint32_t packets;
	uint32_t next_psn;
	uint32_t msn;
	uint32_t srq_number;
	bool atomic;
	bool started;
	bool replayed;
	uint8_t refusals; /* see is_surely_awaited() */
	uint32_t refused_at;
};

struct responder {
	uint32_t expected_psn;
	uint32_t msn;
	uint32_t message; /* IS_SEND or IS_WRITE in the middle of one; otherwise 0 */
	uint32_t offset;  /* bytes of it so far */
	uint64_t write_address;
	uint32_t write_rkey;
	uint32_t write_length;
	uint32_t srq_number;
	uint32_t early_psn; /* the last that arrived beyond the gap */

	uint8_t naks;	  /* for that gap */
	uint8_t syndrome; /* of the ACK or NAK that is owed, or 0 */
	uint8_t gap;	  /* the syndrome of a NAK that holds until `expected_psn` comes, or 0 */
	bool established; /* a request has arrived */
	bool has_receive;
	bool hurried;		     /* see ack_note_receive() */
	struct receive_wqe *receive; /* a copy of the one in use */
	struct list node;	     /* in a list of the egress, or the transport's `held_acks` */

	bool ack_held;
	uint8_t hold_misses;	/* holds in a row that ended with no reply */
	uint16_t holds_to_skip; /* ACKs to send at once before the next is held */
	uint32_t fresh_seen;	/* the requester's `fresh` when the last message ended */

	uint32_t queued_at;	    /* for a turn, in units of QUEUED_AT_NS; this wraps */
	uint32_t resources_used;    /* ever; the newest is at this less one, modulo LIMIT_READS */
	uint16_t resources_pending; /* a bit for each that has responses to send */
	uint16_t resources_unsent;  /* those among them that were never sent whole */
	struct responder_resource
		*resources; /* LIMIT_READS of them, from the first request that needs one */
};

/* The last response that was dropped, which may explain why a request is never acknowledged. */
struct last_drop {
	uint32_t unacked_psn; /* the requester's, at that time */
	uint32_t psn : 24;
	uint32_t cause : 8; /* enum counter; 0 for none */
};

/* See dcqcn.c. Rates are in bytes a nanosecond. */
struct dcqcn {
	int64_t credit_bytes;
	uint64_t credited_ns;
	uint64_t period_end_ns;
	uint64_t resume_ns; /* 0 unless it waits for credit */
	uint64_t next_cnp_ns;
	float rate;
	float target;
	float alpha;
	float calm_bytes; /* what the rate has allowed since the last CNP */
	uint32_t stage;
};

struct qp {
	struct transport *transport;
	struct egress *egress; /* for UD, that of the request being sent */
	struct destination *destination;
	uint32_t qpn;
	uint32_t mtu;
	enum service service;
	bool reliable;
	bool paced;
	bool selective_agreed;
	uint8_t selective_offers;
	bool doubts_shown_ack; /* it may be for packets that an earlier connection left in flight */
	bool overran;	       /* a completion was lost, so it must fail */
	struct selective *selective; /* NULL until it has been needed */
	struct qp_attributes created;
	struct ibv_qp_attr attributes;
	struct path path;
	struct send_queue send_queue;
	struct receive_queue receive_queue;
	struct requester requester;
	struct responder responder;
	struct dcqcn dcqcn;
	struct list member; /* of a remote destination */

	/* The engine's. */
	atomic_bool doorbell_rung;
	struct qp *next_doorbell;
	atomic_uint groups;
	uint32_t flush_end; /* one past the last post that engine_flush() waits for */

	uint32_t serial; /* see struct accessor */
	struct last_drop last_drop;
};

/* Makes a queue pair in RESET, which the caller gives its `transport` and `qpn`. */
int qp_allocate(struct qp_attributes *attributes, struct qp **qp);
/* It must be in RESET, or belong to an engine that no longer runs. */
void qp_free(struct qp *qp);
/* Drops its completions that were not polled, as going to RESET does. */
void qp_purge_completions(struct qp *qp);

/* What a change of address brings with it. */
struct qp_route {
	struct path path; /* swapped with the one before, for the caller to close */
	struct egress *egress;
};

/* Whether qp_apply() would be allowed now. */
int qp_check_change(const struct qp *qp, const struct ibv_qp_attr *attributes, int mask,
		    enum ibv_mtu port_mtu);
/* `route` matters if the mask has IBV_QP_AV. */
void qp_apply(struct qp *qp, const struct ibv_qp_attr *attributes, int mask, enum ibv_mtu port_mtu,
	      struct qp_route *route);
void qp_read_attributes(const struct qp *qp, struct ibv_qp_attr *attributes);

const char *qp_state_name(enum ibv_qp_state state);

/* Acts on what has been posted since the last call. */
void qp_notice_posts(struct qp *qp);

/* `envelope` is NULL for a bare packet, whose source the caller has checked. */
void qp_receive(struct qp *qp, const struct packet *packet, const struct envelope_view *envelope);

/* Among thousands, a queue pair is out of the cache. Asked for together, its lines miss only once.
 */
static ALWAYS_INLINE void qp_prefetch(const struct qp *qp, size_t from, size_t to)
{
#pragma GCC unroll 16
	for (size_t at = from & ~(size_t)(CACHE_LINE - 1); at < to; at += CACHE_LINE)
		__builtin_prefetch((const uint8_t *)qp + at);
}

static ALWAYS_INLINE void qp_prefetch_responder(const struct qp *qp)
{
	qp_prefetch(qp, 0, offsetof(struct qp, path.next_hop));
	qp_prefetch(qp, offsetof(struct qp, responder), offsetof(struct qp, dcqcn));
	__builtin_prefetch(&qp->requester.fresh); /* see worth_holding() in ack.c */
}

static ALWAYS_INLINE void qp_prefetch_requester(const struct qp *qp)
{
	qp_prefetch(qp, 0, offsetof(struct qp, receive_queue));
	qp_prefetch(qp, offsetof(struct qp, requester), offsetof(struct qp, requester.read_ends));
	__builtin_prefetch(&qp->responder.ack_held);
}

/* The rest is for the other files of this room. */

static ALWAYS_INLINE void qp_count(struct qp *qp, enum counter counter)
{
	count(&qp->transport->counters, counter);
}

/* `length` is from the BTH to the end of the padding. */
static ALWAYS_INLINE void qp_count_received(struct qp *qp, uint32_t length)
{
	qp_count(qp, COUNTER_RECEIVED_PACKETS);
	count_many(&qp->transport->counters, COUNTER_RECEIVED_BYTES, length);
}

static inline struct accessor qp_accessor(const struct qp *qp)
{
	return (struct accessor){qp->created.pd, qp->serial};
}

static inline uint32_t packets_for(const struct qp *qp, uint32_t length)
{
	return length <= qp->mtu ? 1 : ((length - 1) >> __builtin_ctz(qp->mtu)) + 1;
}

/* For the requester's free-running PSNs. */
static inline bool psn_before(uint32_t psn, uint32_t other)
{
	return (int32_t)(psn - other) < 0;
}

/* Moves to the error state, and flushes both queues. */
COLD void qp_fail(struct qp *qp);
void qp_flush_receives(struct qp *qp);

/* A program that gets an event, such as LAST_WQE_REACHED, must find the completions before it. */
static inline void qp_raise_event(struct qp *qp, enum ibv_event_type event)
{
	transport_show_deferred(qp->transport);
	notify_event(&qp->created.notifier, event);
}

/* The entry to fill and publish with qp_complete(), or NULL if it has no room. */
static inline struct completion *qp_completion(struct qp *qp, struct cq *cq)
{
	struct completion *entry = cq_next(cq, qp->transport->index);

	if (unlikely(!entry)) {
		qp_count(qp, COUNTER_CQ_OVERRUN);
		transport_show_deferred(qp->transport);
		qp->overran |= !cq_overflow(cq);
	}
	return entry;
}

static inline void qp_complete(struct qp *qp, struct cq *cq, struct completion *entry,
			       bool solicited)
{
	entry->qpn = qp->qpn;
	entry->timestamp_ns = qp->transport->now_ns;
	qp->transport->completions++;
	if (qp->transport->defers_completions)
		cq_defer(cq, qp->transport->index, solicited, &qp->transport->unpublished);
	else
		cq_publish(cq, qp->transport->index, solicited);
}

static inline void qp_check_overrun(struct qp *qp)
{
	if (unlikely(qp->overran) && qp->attributes.qp_state != IBV_QPS_ERR) {
		qp_raise_event(qp, IBV_EVENT_QP_FATAL);
		qp_fail(qp);
	}
}

/* Has the queue pair's timer fire at `due_ns` or sooner. */
static inline void qp_wake_by(struct qp *qp, uint64_t due_ns)
{
	struct timer *timer = &qp->requester.timer;

	if (!timer_running(timer) || timer->due_ns > due_ns)
		timer_start(&qp->transport->timers, timer, due_ns);
}

static inline bool requester_is_repairing(const struct qp *qp)
{
	return qp->requester.state == REQUESTER_AWAITS_REPAIR;
}
