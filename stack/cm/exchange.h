/* SPDX-License-Identifier: BSD-3-Clause */
/* What the two halves of the state machines share: finding, timing and answering connections. */
#pragma once

#include "stack/cm/connection.h"

struct cm_connection *find_by_id(struct exchange *exchange, uint32_t id);
struct cm_connection *find_by_peer_id(struct exchange *exchange, const union ibv_gid *address,
				      uint32_t id);
struct cm_connection *find_by_peer_qpn(struct exchange *exchange, const union ibv_gid *address,
				       uint32_t qpn);

/* Lists the connection under its peer's numbers, which are free. False when memory runs out. */
bool list_peer(struct cm_connection *connection, uint32_t id, uint32_t qpn);
void unlist_peer_id(struct cm_connection *connection);
void unlist_peer_qpn(struct cm_connection *connection);

uint64_t draw_secret(struct exchange *exchange);

/* Gives it an ID that no other has, in place of any that it had. False when memory runs out. */
bool draw_id(struct cm_connection *connection);

void make_orphan(struct cm_connection *connection);

/* An orphan is freed by this, and by nothing else. */
void close_connection(struct cm_connection *connection);

void report(struct cm_connection *connection, enum cm_event_type type, int status,
	    const struct cm_message *cause);

/* Starts a message with the connection's IDs and transaction. */
struct cm_message compose(const struct cm_connection *connection, enum cm_kind kind);

void send_once(struct exchange *exchange, const struct way *way, const struct cm_message *message);

/* Sends it, and keeps it in `last`. */
void send_and_keep(struct cm_connection *connection, const struct cm_message *message);
void send_again(struct cm_connection *connection);

/* Sends it until the state changes or `patience_ns` is over. */
void send_until_answered(struct cm_connection *connection, const struct cm_message *message,
			 enum cm_state state, uint64_t patience_ns, uint64_t now_ns);

/* Enters a state that waits for no message. */
void rest_in(struct cm_connection *connection, enum cm_state state);

void enter_time_wait(struct cm_connection *connection, uint64_t now_ns);
void leave_time_wait(struct cm_connection *connection);

void become_established(struct cm_connection *connection);

/* The peer has called it off before it was established. Reports REJECTED. */
void end_unmade(struct cm_connection *connection, int reason, const struct cm_message *cause,
		uint64_t now_ns);

/* The connection is over, by the peer's word or by its silence. Reports DISCONNECTED. */
void end_connection(struct cm_connection *connection, int status, const struct cm_message *cause,
		    uint64_t now_ns);
