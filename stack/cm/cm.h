/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The connection manager, as its users see it. An ID is a listener or one end of a connection. It
 * never touches a queue pair: its user does, with the attributes from cm_qp_attributes().
 *
 *   active:  create, [bind], resolve, connect; REPLY: RTR, RTS, establish
 *   passive: create, bind, listen; REQUEST: INIT, RTR, RTS, accept; ESTABLISHED
 *
 * Every call is safe from any thread and from a handler, but not from a notifier, and returns 0 or
 * -errno unless it says otherwise. Only cm_progress() runs handlers and only cm_destroy() waits
 * for one, so every other call may be made with the caller's own locks held.
 *
 * A forked child can only destroy the IDs that it inherited, which tells their peers nothing.
 */
#pragma once

#include <netinet/in.h>

#include "stack/cm/parameters.h"

/* The Q_Key of a UD ID's queue pair, as in rdma_cm. */
#define CM_QKEY 0x01234567

struct cm_id;

union cm_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6; /* an IPv4-mapped address stands for the IPv4 one */
};

/*
 * Handlers run one at a time and in order, on the control thread or inside cm_progress(), with no
 * lock held. They must not block. A REQUEST comes on a new ID, which the handler then owns and
 * which has the listener's context until cm_set_context(). The way to the peer is known by then,
 * so qp_modify() does not wait.
 */
typedef void cm_handler(struct cm_id *id, const struct cm_event *event, void *context);

/*
 * Starts the adapter if need be. Port P is the service ID `space << 16 | P`: rdma_cm's port spaces
 * are such numbers, and SDP's is 1. `type` is RC, UC, UD, XRC_SEND or XRC_RECV.
 */
int cm_create(uint16_t space, enum ibv_qp_type type, cm_handler *handler, void *context,
	      struct cm_id **id);

/*
 * Rejects or disconnects as its state demands, and gives up its claim. Once it returns, the
 * handler is not running for this ID or for its requests (unless it is the caller), and never
 * will. So hold no lock that the handler takes, unless you are the handler.
 */
void cm_destroy(struct cm_id *id);

void cm_set_context(struct cm_id *id, void *context);

enum cm_option {
	CM_OPTION_TOS,	       /* before connecting; the passive side follows the request */
	CM_OPTION_ACK_TIMEOUT, /* the queue pair's, as verbs encodes it */
	/* How many milliseconds cm_connect() waits for a first sign of the peer. */
	CM_OPTION_CONNECT_TIMEOUT,
	/* Before binding: share the port with others that set this, until one of them listens. */
	CM_OPTION_REUSE_ADDRESS,
	/* Before listening: share the claim with others that set this. Each request goes to one. */
	CM_OPTION_SHARED,
	CM_OPTION_IPV6_ONLY, /* before binding: `::` does not take IPv4 too */
};

int cm_set_option(struct cm_id *id, enum cm_option option, unsigned int value);

/*
 * Claims an address, which may be a wildcard, and a port. In rdma_cm's port spaces, port 0 picks a
 * free one; in any other, it claims nothing.
 */
int cm_bind(struct cm_id *id, const union cm_address *address);

/*
 * Names services outright, in place of a port: the range that cm_listen() will claim, or the ID
 * that cm_connect() will ask for. A mask of 0 means exactly `service`.
 */
int cm_set_service(struct cm_id *id, uint64_t service, uint64_t mask);

/*
 * -EADDRINUSE if the claim overlaps another on this host. At most `backlog` requests wait to be
 * taken; more are dropped, and their senders try again.
 */
int cm_listen(struct cm_id *id, unsigned int backlog);

/* Takes a request off its listener's backlog before it is answered, which would do so too. */
void cm_take(struct cm_id *id);

/*
 * Finds the way to `destination`, and binds the ID if it is not bound. Returns 0 when that is done
 * at once, and no event follows; or -EINPROGRESS, and RESOLVED follows within `timeout_ns`.
 * -ENETUNREACH means that no link leads there.
 */
int cm_resolve(struct cm_id *id, const union cm_address *destination, uint64_t timeout_ns);

int cm_connect(struct cm_id *id, const struct cm_parameters *parameters);
int cm_accept(struct cm_id *id, const struct cm_parameters *parameters);

/* Refuses a request or a reply. */
int cm_reject(struct cm_id *id, enum cm_reason reason, const void *private_data, size_t length);

/*
 * The active side's answer to REPLY; no event follows. On the passive side it says that data has
 * arrived before the RTU, and ESTABLISHED follows.
 */
int cm_establish(struct cm_id *id);

/* DISCONNECTED follows on both sides, unless it has come already. */
int cm_disconnect(struct cm_id *id, const void *private_data, size_t length);

/* Fills in what qp_modify() needs to reach `attributes->qp_state`: INIT, RTR or RTS. */
int cm_qp_attributes(struct cm_id *id, struct ibv_qp_attr *attributes, int *mask);

struct cm_description {
	union cm_address local; /* each is zeros until it is known */
	union cm_address remote;
	uint64_t service;
	bool on_adapter; /* it has a local address that is no wildcard, which is `source` */
	union ibv_gid source;
	struct ibv_ah_attr path; /* once resolved or requested */
	enum ibv_mtu mtu;
	uint8_t packet_life; /* 4.096 us times two to this power */
};

/* A request for a service that is not rdma_cm's has its addresses from the path, and no port. */
void cm_describe(struct cm_id *id, struct cm_description *description);

/* Gives the path by which a UD ID that is on the adapter reaches a multicast group. */
int cm_multicast_path(struct cm_id *id, const union cm_address *group, struct ibv_ah_attr *path);

/*
 * For a thread that waits for an event: one round of adapter_poll(), and then the handlers, here
 * instead of on the control thread. Returns whether anything happened. Hold no lock that a handler
 * takes, and call adapter_rest() before sleeping. Progress never depends on it.
 */
bool cm_progress(void);
