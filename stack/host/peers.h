/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Where an engine's frames go: to the uplink, or over shm to the owner of a QPN block. A peer
 * outlives its link, and meanwhile drops what it is given, so senders time out as on a wire. Calls
 * need the engine held unless they say otherwise.
 */
#pragma once

#include "stack/base/reactor.h"
#include "stack/host/qpn.h"
#include "stack/transport/transport.h"

struct backlog;
struct host;

struct peer {
	struct egress egress;
	struct link_tx *raw;	/* the egress's link without capture and faults, for forwarding */
	struct link_tx nowhere; /* stands in while there is no link */
	struct host *host;
	uint32_t block; /* 0 for the uplink */
	int process;	/* it outlasts the link, since that process's last frames may still wait */
	uint64_t retry_ns;
	int error;		 /* of the last try to connect: 0 or -errno */
	bool has_spare;		 /* see peers_dial_both_ways() */
	bool paid_for;		 /* the link has a connection, so the spares were whole after it */
	struct backlog *backlog; /* or NULL */
	/* A MAD that gsi.c follows through the ring: its mark, and when it left; or 0. */
	uint32_t mad_mark;
	uint64_t mad_sent_ns;
	/* What `nowhere` says of its reader. */
	struct link_reader absent_reader;
	uint64_t expected_until_ns; /* a holder of the uplink may come back until then */
	struct watch hangup;
};

struct peer_table {
	struct peer uplink;
	struct peer unreachable; /* never connected: for when memory for a real one runs out */
	uint32_t backlog_bytes;
	uint8_t discard[FRAME_MAX];
	struct peer *by_block[QPN_BLOCKS];
	atomic_bool linked[QPN_BLOCKS]; /* a hint for threads that do not hold the engine */
};

void peers_init(struct host *host);
/* The owner of a QPN on this host, connected if it can be. NULL if memory runs out. */
struct peer *peers_find(struct host *host, uint32_t qpn);
/* The same for a new conversation, which does not wait out an earlier failure to connect. */
struct peer *peers_dial(struct host *host, uint32_t qpn);
/* The same for a datagram. Returns 0 also if nobody is there; -errno if the fault is ours. */
int peers_dial_for_datagram(struct host *host, uint32_t qpn);
/*
 * The same for a connection. That process's link to us will need a descriptor at a moment when no
 * call could fail, so a spare is set aside now. Returns 0 also if it is not there; or -errno.
 */
int peers_dial_both_ways(struct host *host, uint32_t qpn, struct peer **peer);
/* That link has come. */
void peers_note_link_from(struct host *host, int process);
/* The egress for a datagram to `qpn`. It never fails, but may lead nowhere. */
struct egress *peers_datagram_egress(struct host *host, const struct path *path, uint32_t qpn);
/* Opens a link to the owner of a block, with `flags` on every frame. It needs no engine. */
int peers_open_link(const struct host *host, uint32_t block, uint32_t flags, struct link_tx **link);

/* Closes the peer's link and gives it this one, or none. On failure it is still the caller's. */
int peer_set_link(struct peer *peer, struct link_tx *link);
/* Before the ring closes, or a new connection to that responder can overwrite its word. */
void peer_save_shown_ack(struct peer *peer, uint32_t responder_qpn);
/* Passes a whole frame on, untouched by capture and faults. Returns the copy, or NULL if full. */
uint8_t *peer_forward(struct peer *peer, const struct frame *frame, uint32_t flags);
/* Sends that now. A transmission that is under way may have passed this peer already. */
void peer_flush(struct peer *peer);

static inline bool peer_is_connected(const struct peer *peer)
{
	return peer->raw != &peer->nowhere;
}
