/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The CM's state machines (IBTA volume 1, 12.9), with no I/O and no clock. An exchange is all the
 * connections of one process. It has one owner, who passes in datagrams and the time.
 */
#pragma once

#include "stack/base/counters.h"
#include "stack/base/list.h"
#include "stack/base/timers.h"
#include "stack/cm/message.h"

/* A communication ID is its exchange's prefix, over this many random bits. */
#define CONNECTION_ID_BITS 20
/* The most connections that outlive their users. Past it, the oldest is forgotten. */
#define ORPHANS_MAX 4096
/* How long a message is repeated before its sender gives up. */
#define PATIENCE_NS (40 * SECOND)

enum cm_state {
	CONNECTION_NEW,
	CONNECTION_AWAITS_REP,
	CONNECTION_AWAITS_ACCEPT,
	CONNECTION_AWAITS_RTU,
	CONNECTION_AWAITS_ESTABLISH,
	CONNECTION_ESTABLISHED,
	CONNECTION_AWAITS_DREP,
	CONNECTION_AWAITS_DISCONNECT, /* the peer has gone, and our user has yet to follow */
	CONNECTION_TIME_WAIT,
	CONNECTION_CLOSED,
};

/* How a tree finds a connection by its peer's address and one of its peer's numbers. */
struct peer_key {
	union ibv_gid address;
	uint32_t number;
	bool listed;
};

struct cm_connection {
	uint32_t id;
	enum cm_state state;
	struct exchange *exchange;
	void *user; /* NULL for an orphan */

	/* The active side's user sets these before it connects. */
	struct way way;
	uint64_t service;
	enum ibv_qp_type type;
	uint8_t mtu;
	uint8_t ack_timeout;

	struct peer_key peer_id;
	struct peer_key peer_qpn;
	uint32_t hinted_peer_id; /* by an MRA, before a REP has settled it */
	uint64_t transaction;
	uint32_t qpn;
	uint32_t receive_psn;
	uint32_t send_psn;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t retry_count;
	uint8_t rnr_retry_count;

	/* The user sets the first before the message that names it: see lifelines.c. */
	uint16_t lifeline_port;
	uint16_t peer_lifeline_port;

	bool extended;	    /* an MRA has lengthened this wait */
	bool met_stale;	    /* the peer has once taken us for a stale connection */
	bool answers_again; /* in time-wait, `last` is the answer to a duplicate */
	bool reports_exit;  /* from time-wait */
	struct timer timer;
	uint64_t interval_ns;
	uint64_t first_sent_ns;
	uint64_t give_up_ns;
	uint8_t last[MAD_LENGTH];
	struct list orphan;
};

enum admission {
	ADMISSION_GRANTED = 0, /* anything above is an enum cm_reason */
	ADMISSION_DROPPED = -1,
};

/* None of these may call the exchange. */
struct exchange_ops {
	void (*send)(struct exchange *exchange, const struct way *way,
		     const uint8_t mad[MAD_LENGTH]);
	/* Judges a new request. To grant it, set `connection->user`: REQUEST is then reported. */
	int (*admit)(struct cm_connection *connection, const struct cm_message *request);
	/* Only for connections with a user. */
	void (*report)(struct cm_connection *connection, const struct cm_event *event);
	/* During a handshake: whether the peer is known to be stopped, and is to be waited for. */
	bool (*waits_for_stopped)(const struct cm_connection *connection);
	/* An MRA has brought `peer_lifeline_port`. Only with a user. */
	void (*hear_lifeline)(struct cm_connection *connection);
};

/* Zero it, then set the first group. */
struct exchange {
	const struct exchange_ops *ops;
	struct counters *counters;
	uint64_t guid;
	uint32_t id_prefix;
	uint64_t random; /* 0, or a simulation's seed, from which its secrets then follow */

	/* From the kernel, many at once: a system call for each would slow connecting by a tenth.
	 */
	uint64_t secrets[64];
	uint32_t secrets_left;
	uint32_t latest_id; /* of the last connection that this side made */
	uint32_t connections;
	uint32_t orphan_count;
	struct list orphans;
	struct timers timers;
	void *by_id; /* trees of tsearch(3) */
	void *by_peer_id;
	void *by_peer_qpn;
};

/* `arrival_way` is the way back that the envelope gives. `mtu` is the port's, for a request. */
void exchange_receive(struct exchange *exchange, const struct cm_message *message,
		      const struct way *arrival_way, enum ibv_mtu mtu, uint64_t now_ns);

/* Serves one timer that is due, or returns false. timers_next_ns() says when to call it. */
bool exchange_expire(struct exchange *exchange, uint64_t now_ns);

/* Tells every peer once that we are gone, for a process that exits. It changes no state. */
void exchange_say_farewell(struct exchange *exchange);

/* Returns NULL when memory or IDs run out. */
struct cm_connection *connection_create(struct exchange *exchange, void *user);

/* The user lets go. The connection ends as its state demands, and then frees itself. */
void connection_abandon(struct cm_connection *connection, uint64_t now_ns);

/* These return 0, or -EINVAL in the wrong state or for private data that does not fit. */
int connection_connect(struct cm_connection *connection, const struct cm_parameters *parameters,
		       uint64_t patience_ns, uint64_t now_ns);
int connection_accept(struct cm_connection *connection, const struct cm_parameters *parameters,
		      uint64_t now_ns);
int connection_reject(struct cm_connection *connection, enum cm_reason reason,
		      const void *private_data, size_t length, uint64_t now_ns);
/* -EISCONN if it is established already. */
int connection_establish(struct cm_connection *connection);
int connection_disconnect(struct cm_connection *connection, const void *private_data, size_t length,
			  uint64_t now_ns);

/* Sends the MRA for a REQ or a REP that the user has yet to answer. */
void connection_ask_for_time(struct cm_connection *connection);

/* The same for a request from uroce, but it asks for no time. */
void connection_name_lifeline(struct cm_connection *connection);

/* What to tell the peer if our process ended now. False if it needs no word. */
bool connection_compose_farewell(const struct cm_connection *connection,
				 struct cm_message *farewell);

/* The peer is known to be gone, and will answer nothing. */
void connection_lose_peer(struct cm_connection *connection, uint64_t now_ns);
