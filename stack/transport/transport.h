/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What one engine's queue pairs share: timers, counters, and their turns on each link. Nothing in
 * this room reads a clock or does I/O: the owner sets `now_ns`, hands in packets and calls
 * transport_transmit(), and frames leave through the burst interface.
 */
#pragma once

#include "stack/base/counters.h"
#include "stack/base/link.h"
#include "stack/base/log.h"
#include "stack/base/timers.h"
#include "stack/net/path.h"
#include "stack/transport/egress.h"
#include "stack/transport/reorder.h"

struct cq_ring;
struct transport;

/* What the transport asks of whoever runs it. */
struct transport_upcalls {
	/* The egress for a datagram to `qpn`. It never fails, but may lead nowhere. */
	struct egress *(*find_egress)(struct transport *transport, const struct path *path,
				      uint32_t qpn);
};

struct transport {
	/*
	 * The owner reads the clock only now and then. Unless `now_is_exact`, this lags by however
	 * long the last few calls took, which has no bound if the thread lost its core meanwhile.
	 */
	uint64_t now_ns;
	bool now_is_exact;
	bool go_back_n; /* selective repeat is neither offered nor accepted */
	/* The process may end with no last flush, so nothing for a port waits without need. */
	atomic_bool may_end_unseen;
	bool in_last_flush; /* the process is about to end */
	/*
	 * For how long an ACK may wait for the application's reply, so that both travel together.
	 * The owner sets it by who is running the engine; 0 sends each at once.
	 */
	uint32_t ack_hold_ns;
	/* Those of the link whose frames are being handed in, or NULL. */
	_Atomic uint64_t *shown_acks;
	uint32_t frame_hints; /* FRAME_IN_RUN, while a run of posts is being sent */
	bool input_waits;     /* the owner has not yet handed in all that has arrived */
	/* Completions stay unseen until transport_publish(), so that their ACKs leave first. */
	bool defers_completions;
	struct cq_ring *unpublished;
	/* See lateness.h: its last round, or 0 if that found no work; and how far it is behind. */
	uint64_t worked_ns;
	uint64_t kept_ns;
	uint64_t input_since_ns;   /* input has been waiting at the end of every round since then */
	uint64_t starved_until_ns; /* see transport_note_delay() */
	uint64_t yielding_until_ns; /* the latest among its egresses' */
	unsigned int index;	    /* of its ring in each completion queue */
	uint32_t completions; /* ever made: a change tells the owner that there are new ones */
	const struct transport_upcalls *owner;

	struct list active_egresses;
	struct list referring; /* egresses: see single_copy.h */
	struct list held_acks;
	uint64_t held_until_ns;
	struct list unchecked;	 /* see silence_start_watching() */
	uint64_t first_check_ns; /* no later than the first's; or 0, if any timer is left over */
	struct timers timers;
	struct counters counters;
	struct reorder_pool pool;
	struct log_limit error_lines;
	struct log_limit debug_lines;
};

void transport_init(struct transport *transport, unsigned int index);
/* Its queue pairs must be in RESET, or freed. */
void transport_free(struct transport *transport);

/* Once the application has seen a completion it may end, so the ACK must have left by then. */
static inline void transport_begin_round(struct transport *transport)
{
	transport->defers_completions = true;
	if (!transport->input_waits)
		transport->input_since_ns = transport->now_ns;
	transport->input_waits = false;
}

static inline void egress_activate(struct transport *transport, struct egress *egress)
{
	egress->retry_ns = 0;
	if (!list_linked(&egress->node))
		list_append(&transport->active_egresses, &egress->node);
}

/* Says that the link has frames queued, which the next transport_transmit() flushes. */
static inline void egress_touch(struct transport *transport, struct egress *egress)
{
	egress->flush_ns = 0;
	egress_activate(transport, egress);
}

/* Gives the queue pairs that have something to send a bounded number of turns. */
void transport_transmit(struct transport *transport);

/* Shows the application the completions that have been deferred so far. */
void transport_show_deferred(struct transport *transport);

/* The same, at the end of a round. */
static inline void transport_publish(struct transport *transport)
{
	transport->defers_completions = false;
	if (transport->unpublished)
		transport_show_deferred(transport);
}

/* Acts on a bounded number of the deadlines that have passed. */
void transport_expire(struct transport *transport);

/* Something on this host waited this long for a core. If that is long, timeouts stretch for a
 * while. */
void transport_note_delay(struct transport *transport, uint64_t delay_ns);
/* Ends the wait of every ACK that is held. */
void transport_release_acks(struct transport *transport);

/* When the transport next needs a call with no packet arriving: 0 for at once, or NEVER. */
uint64_t transport_deadline(const struct transport *transport);
