/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel knows of a TCP connection, and what a detour asks of it. None awaits a peer. */
#pragma once

#include <sys/socket.h>

#include "stack/cm/cm.h"
#include "stack/sdp/wire.h"

/* The states of struct tcp_info. glibc's header has their names, but only half of that struct. */
enum connection_phase {
	PHASE_ESTABLISHED = 1,
	PHASE_SYN_SENT = 2,
	PHASE_FIN_WAIT_1 = 4,
	PHASE_CLOSED = 7,
	PHASE_CLOSE_WAIT = 8,
	PHASE_LAST_ACK = 9,
	PHASE_LISTEN = 10,
	PHASE_CLOSING = 11,
};

enum tcp_role {
	TCP_ROLE_UNKNOWN,
	TCP_ROLE_CLIENT,
	TCP_ROLE_SERVER,
};

struct tcp_ends {
	struct endpoint local;
	struct endpoint remote;
	unsigned int scope;
};

/* It changes whenever a byte is written or arrives, and with the state. */
struct tcp_view {
	uint64_t phase;
	uint64_t received; /* a FIN counts */
	uint64_t written;  /* too high after a packet was dropped on this host */
};

/* An option's value, or 0. */
int tcp_option(int fd, int level, int name);
/* What poll() says now. */
unsigned int tcp_events(int fd, unsigned int asked);
/* The number of the socket's inode, which no other open socket has; or 0. */
uint64_t tcp_identity(int fd);

bool endpoint_from_address(struct endpoint *endpoint, unsigned int *scope,
			   const struct sockaddr *address, socklen_t length);
union cm_address address_from_endpoint(const struct endpoint *endpoint, unsigned int scope);

/* False unless it is connected or connecting; `local` is filled in even then. */
bool tcp_read_ends(int fd, struct tcp_ends *ends);
/* False if it is no TCP socket. */
bool tcp_look(int fd, struct tcp_view *view);
/* At half the cost. The phase may lag the counts, and what poll() has said. */
bool tcp_glance(int fd, struct tcp_view *view);
/*
 * The socket at the other end, if it is on this host. Returns its identity, which is 0 until it has
 * been accepted; `*queued` says that it waits for that.
 */
uint64_t tcp_find_peer(const struct tcp_ends *ends, uid_t *owner, bool *queued);

/*
 * A client flags its handshake by an unusual hop limit, unless the program has chosen one. Nobody
 * else can do that for it, and it means nothing to a server without SDP. A server that sees it
 * leads.
 */
enum handshake_flag {
	FLAG_NONE = 0,
	FLAG_WILLING = 200,
	FLAG_INSISTS = 180, /* no byte may come by TCP, so the first mark must go unannounced */
};

bool tcp_raise_flag(int fd, const union ibv_gid *remote, enum handshake_flag flag);
enum handshake_flag tcp_flag_seen(int fd, const union ibv_gid *remote);

/*
 * Only a socket's holder can raise its hop limit higher still, and does from the meeting until the
 * proof. An end that sifts takes no other packet, so one that it gets vouches for that. So would
 * one from a host that always starts from 255, which only the finer sieve tells apart.
 */
enum sieve {
	SIEVE_NONE,
	SIEVE_VOUCHED,
	SIEVE_ABOVE_VOUCHED,
};

struct tcp_arrivals {
	uint32_t taken;
	uint32_t dropped;
};

/* These two return the hop limit that it had. One of -1 is the host's. */
int tcp_swap_hop_limit(int fd, const union ibv_gid *remote, int limit);
int tcp_vouch(int fd, const union ibv_gid *remote);
bool tcp_sift(int fd, const union ibv_gid *remote, enum sieve sieve);
/* Counts of packets. */
struct tcp_arrivals tcp_arrivals(int fd);

/* See wire.h. A mark is found only if it is next to be read, behind just `position` bytes. */
bool tcp_send_mark(int fd, uint8_t mark);
bool tcp_peek_mark(int fd, uint64_t position, uint8_t *mark);
void tcp_drop_mark(int fd);

/* What closed sockets on the port's addresses have yet to deliver to other hosts. */
uint64_t tcp_orphaned_bytes(void);

/* The sequence numbers that have been used, with SYN and FIN or without. */
uint64_t tcp_queued(int fd);
uint64_t tcp_acknowledged(int fd);
/* The bytes that have ever been written, and read. */
bool tcp_written(int fd, enum tcp_role role, uint64_t *written);
uint64_t tcp_consumed(int fd);
size_t tcp_unread(int fd);
size_t tcp_unacknowledged(int fd);
/* Whether it awaits an ACK, and has had none for half a second. */
bool tcp_is_unanswered(int fd);

/* How many bytes tcp_push() is sure to place in an empty send buffer. */
size_t tcp_capacity(int fd, size_t most);
/* How many are sure to fit in the receive buffer. That grows only while TCP carries them. */
size_t tcp_sure_room(int fd);
void tcp_make_room(int fd, size_t length);
/* Grows the send buffer as traffic would have, unless the program has chosen its size. */
void tcp_widen(int fd);
/* For the two ends of a connection on this host: delivers what can be, now. */
void tcp_hurry(int from, int to);
/* Sends what Nagle's rule or a cork holds back. */
void tcp_flush(int fd);
/* Writes all of it, whatever limits the program has set. It waits only if memory is short. */
bool tcp_push(int fd, const void *bytes, size_t length);
/* Counts the idle time before keepalive probes from now. */
void tcp_restart_keepalive(int fd);
/* Sends one such probe, which takes a clock tick. False until nothing has come for a second. */
bool tcp_probe(int fd);
/* Makes each edge-triggered epoll item report again whatever is true. */
void tcp_repeat_edges(int fd);
/* Ends the connection so that both ends get an error. */
void tcp_reset(int fd);
bool tcp_close_resets(int fd);

/* Why only the kernel can carry this socket's bytes; or NULL. */
const char *tcp_obstacle(int fd);
bool tcp_option_can_be_obstacle(int level, int name);
const char *tcp_obstacle_of_option(int level, int name, int value);
/* These options are no obstacle until the program asks recvmsg() for what they give. */
bool tcp_gives_control_messages(int fd);
uint8_t tcp_tos(int fd, const struct tcp_ends *ends);
