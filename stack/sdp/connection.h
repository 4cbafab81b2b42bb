/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A stream on its queue pair, behaving as a TCP connection does on Linux: the same results, errors
 * and poll events. No call waits, and all need the hub's lock.
 */
#pragma once

#include <poll.h>

#include "stack/base/reactor.h"
#include "stack/cm/cm.h"
#include "stack/sdp/hub.h"
#include "stack/sdp/stream.h"

#define EVENTS_IN (POLLIN | POLLRDNORM)
#define EVENTS_OUT (POLLOUT | POLLWRNORM)
#define EVENTS_ALL (EVENTS_IN | EVENTS_OUT | POLLRDHUP | POLLHUP | POLLERR)

enum connection_state {
	CONNECTION_DIALING,
	CONNECTION_FAILED,     /* the dial did; `error` says why */
	CONNECTION_AWAITS_RTU, /* accepted, and holding back what is written */
	CONNECTION_OPEN,
	CONNECTION_ENDED, /* the queue pair is gone; what arrived can still be read */
};

/* Who hears that some poll events may have come true. It is called with the lock held. */
struct owner {
	void (*changed)(struct owner *owner, unsigned int events);
};

struct dial {
	uint8_t tos;
	unsigned int scope;  /* of a link-local destination */
	uint64_t timeout_ns; /* for a peer that says nothing */
};

struct connection {
	struct member member;
	struct stream stream;
	enum connection_state state;
	struct owner *owner;
	unsigned int news;  /* events that the owner has not heard of */
	int error;	    /* an errno value that is yet to be reported */
	uint32_t low_water; /* unread bytes that count as readable */
	bool read_shut;	    /* by this side, or by a reset */
	bool write_shut;
	bool reset;
	bool aborting;
	bool released;
	bool starved; /* found unwritable since the owner last heard otherwise */
	struct chunk_queue in_flight;
	uint64_t bytes_sent;
	uint64_t bytes_received;

	struct region *exposed;	    /* the bytes on offer */
	uint32_t fetch_length;	    /* of the READ, until its caller has heard of its end */
	unsigned int offer_pause;   /* large writes to copy after the next refusal, */
	unsigned int offers_paused; /* and after the last */

	struct endpoint local;
	struct endpoint remote;
	struct cm_id *id;
	struct dial dial;
	struct task redial;
	unsigned int redials;
	uint32_t received_at_sweep;
	unsigned int idle_sweeps;
	bool probing;
	struct list node;   /* among all connections, and then among those to be freed */
	struct list queued; /* its listener's */
};

/* In the IPv6 form, whichever it is. */
union cm_address address_from_endpoint(const struct endpoint *endpoint, unsigned int scope);

/* Starts to connect. The owner hears when the state is no longer CONNECTION_DIALING. */
int connection_dial(const struct endpoint *local, const struct endpoint *remote,
		    const struct dial *dial, struct connection **dialed);

/* What poll() would say. */
unsigned int connection_events(struct connection *connection);

/* Whether TCP would be in its CLOSED state. */
bool connection_is_closed(const struct connection *connection);

/* Returns the pending error as -errno, or 0, and clears it. */
int connection_take_error(struct connection *connection);

/* These return a count, which is 0 at the end of the stream; or -errno, such as -EAGAIN. */
ssize_t connection_write(struct connection *connection, struct mover *mover);
ssize_t connection_read(struct connection *connection, struct mover *mover, bool peek);

/* Bytes written that the peer has not acknowledged. */
size_t connection_unsent(const struct connection *connection);

/* Sets how many unread bytes it takes before it holds the peer back. */
void connection_set_window(struct connection *connection, size_t window);

/* `how` is that of shutdown(). */
int connection_shutdown(struct connection *connection, int how);

/* The owner lets go. What it wrote is still delivered; the peer sees a reset if `abort` is set. */
void connection_release(struct connection *connection, bool abort);

/*
 * Zero-copy, for a caller that will wait. After an offer, its bytes must stay as they are until
 * `stream.offering` is false, and then connection_end_offer() says how many were delivered.
 */
#define OFFER_MIN (256U << 10) /* below this, the round trips cost more than two copies */
#define OFFER_MAX (1U << 20)
bool connection_offer(struct connection *connection, void *bytes, uint32_t length);
void connection_cancel_offer(struct connection *connection);
uint32_t connection_end_offer(struct connection *connection, uint32_t length);

/*
 * Reads from the peer's advert, which must be open, straight into `bytes`. They must stay mapped
 * until connection_end_fetch() gives something other than -EAGAIN: the count, or 0 on failure.
 */
#define FETCH_MIN (16U << 10)
void connection_fetch(struct connection *connection, void *bytes, size_t length);
ssize_t connection_end_fetch(struct connection *connection);
void connection_refuse_advert(struct connection *connection);

/* Ends the connection at once, with `error` for the owner unless the stream had ended in order. */
void connection_end(struct connection *connection, int error);

/* Whether every connection has delivered what was written to it. */
bool connections_settled(void);

/* As the process ends: finishes every stream, and tells no owner, whose thread may be waiting. */
void connections_finish(void);
bool connections_finished(void);

/* In a forked child, with hub_forget(). */
void connections_forget(void);

/* The rest is for the other files of this room. */

enum send_id {
	SEND_ID_INLINE,
	SEND_ID_CHUNK,
	SEND_ID_FETCH,
	SEND_ID_PROBE,
};

/* A connection with a queue pair in the RESET state, and no ID yet. */
int connection_new(const struct endpoint *local, const struct endpoint *remote,
		   struct connection **created);
void connection_tell(struct connection *connection, unsigned int events);
void connection_post(struct connection *connection, struct ibv_send_wr *request);
void connection_transmit(struct connection *connection);
