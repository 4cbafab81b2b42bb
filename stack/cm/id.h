/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The inside of the manager. One lock guards every ID and the exchange, and each function below
 * needs it held. It is taken before an engine, and never held while a handler runs.
 */
#pragma once

#include "stack/cm/cm.h"
#include "stack/cm/connection.h"
#include "stack/host/services.h"

#define CM_EVENT_TYPES (CM_EVENT_TIME_WAIT_EXIT + 1)

enum id_state {
	ID_IDLE,
	ID_BOUND,
	ID_LISTENING,
	ID_RESOLVING,
	ID_RESOLVED,
	ID_CONNECTION, /* its connection's state says the rest */
};

struct id_options {
	uint8_t tos;
	uint8_t ack_timeout;
	bool has_ack_timeout;
	bool reuse_address;
	bool shared;
	bool ipv6_only;
	bool has_patience; /* of its user's choosing, which holds even for a stopped peer */
	uint64_t patience_ns;
};

struct cm_id {
	cm_handler *handler;
	void *context;
	unsigned int generation; /* of the process that made it */
	enum id_state state;
	uint16_t space;
	enum ibv_qp_type type;
	struct id_options options;

	union cm_address local;
	union cm_address remote;
	bool names_service; /* by cm_set_service(), rather than by a port */
	uint64_t service;
	uint64_t mask;
	struct claim port;
	bool on_adapter;
	struct way way;
	struct next_hop_wait *resolving;
	struct cm_connection *connection;
	struct list peer_node; /* in peers.c or lifelines.c, whichever watches its peer */
	struct lifeline *lifeline;
	bool unwatched; /* it is to get no further lifeline */
	bool has_spare; /* a descriptor, for the lifeline that its REQ has invited */
	struct farewell *farewell;

	struct claim listening;
	uint32_t attraction; /* see uplink_attract() */
	unsigned int backlog_limit;
	unsigned int backlog_length;
	struct list backlog;
	struct cm_id *listener; /* while it is on that one's backlog */
	struct list backlog_node;

	/* Each type of event comes at most once, and they come in the order of their numbers. */
	bool muted;
	unsigned int pending;
	int statuses[CM_EVENT_TYPES];
	enum cm_event_type parameters_of;
	struct cm_parameters parameters;
	struct list ready_node;
};

/* manager.c */

extern struct exchange manager_exchange;
extern _Atomic uint32_t manager_owner;

/* These two are called without the lock. */
void manager_lock(void);
/* Takes the lock and returns 0, unless a fork has left the ID with the parent. */
int manager_enter(const struct cm_id *id);

/* Sees to the events and timers that the caller has caused, drops the lock and gives `result`. */
int manager_leave(int result);

void id_report(struct cm_id *id, const struct cm_event *event);

/* Its events, which lifeline_holds_request() has kept back, may go to its handler. */
void id_resume(struct cm_id *id);

/* Frees it, with the requests that its handler has not heard of. */
void id_free(struct cm_id *id);

/* binding.c */

union ibv_gid address_gid(const union cm_address *address);
uint16_t address_port(const union cm_address *address);
union cm_address address_make(const union ibv_gid *gid, uint16_t port);

/* Binds it to `address`, in which port 0 may become a free port. */
int id_bind(struct cm_id *id, const union cm_address *address, bool to_connect);

/* listener.c */

int listener_admit(struct cm_connection *connection, const struct cm_message *request);
void id_leave_backlog(struct cm_id *id);

/* Stops taking requests. Those that the handler has heard of live on. */
void listener_close(struct cm_id *id);

/* resolver.c */

/* Brings the way's class, SL and flow label up to date with the ID's options and ports. */
void id_refresh_way(struct cm_id *id);
void id_stop_resolving(struct cm_id *id);

/* peers.c */

/* If the ID's peer is a process on this host, its death will end the connection. */
void peer_watch(struct cm_id *id);

/* A message has come from that communication ID: whoever held its block before is gone. */
void peer_heard(const struct way *way, uint32_t sender_id);

void peers_forget(void);

/* lifelines.c */

/* These two come before the REQ and the REP. They fail only for want of a descriptor or memory. */
int lifeline_offer(struct cm_id *id, struct cm_connection *connection);
int lifeline_dial(struct cm_id *id);

/*
 * Comes before a request goes to its handler. It dials where it can, and returns true if the
 * request must wait for id_resume().
 */
bool lifeline_holds_request(struct cm_id *id);

/* An MRA or the REP has come. From now on, the death of a peer on another host will be noticed. */
void lifeline_expect(struct cm_id *id);
/* Follows each of those, so that its lifeline is confirmed before the program can end. */
void lifelines_take_due_call(void);

/* Stops watching the ID's peer, on whichever host that is. */
void lifeline_leave(struct cm_id *id);

void lifelines_forget(void);

/* farewells.c */

void farewells_start(void);

/* Follows each change of its connection that the peer can know of. */
void farewell_update(struct cm_id *id);
void farewell_remove(struct cm_id *id);

/* The process is exiting, and has said its own. */
void farewells_withdraw(void);

void farewells_forget(void);
