/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a client with --sdp=only learns that a listener takes SDP, before the kernel connects it. The
 * listener notes the client's port, so that whichever of its processes accepts knows to hurry. A
 * knock proves nothing and moves nothing. Every call needs the hub's lock.
 */
#pragma once

#include "stack/sdp/detour.h"

enum knock_answer {
	KNOCK_PENDING,
	KNOCK_UNHEARD,
	KNOCK_REFUSED,
	KNOCK_WELCOMED,
	KNOCK_DEFERRED, /* nothing is accepted until TCP has brought bytes */
	/* A client that holds bytes back knocks again, and may then hear one of these. */
	KNOCK_QUEUED,  /* nobody has accepted its connection yet */
	KNOCK_AWAITED, /* the server may be waiting for the bytes where no wrapper sees it */
};

struct knock {
	struct cm_id *id;
	struct tcp_ends ends;
	enum knock_answer answer;
	struct owner *owner;
	struct task disposal;
};

/* Sets up the notes that forked children share. */
void knocks_prepare(void);
/* Answers knocks at a port, until cm_destroy(). `defers` follows TCP_DEFER_ACCEPT. */
int knocks_listen(uint16_t port, atomic_bool *defers, struct cm_id **id);
/* Whether any client has ever knocked; and, once only, whether this one has. */
bool knocks_any(void);
bool knocks_take(const struct tcp_ends *ends);

/* The owner hears when there is an answer. */
int knock_start(const struct tcp_ends *ends, bool near, struct owner *owner,
		struct knock **started);
void knock_end(struct knock *knock);

/* Finds the way to a connection's other end. Returns as cm_resolve() does. */
int knock_resolve(struct cm_id *id, const struct tcp_ends *ends, bool near, uint64_t timeout_ns);
