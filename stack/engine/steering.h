/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A queue pair belongs on the lcore where its frames arrive. The peer picks the UDP source port and
 * the port's RSS picks the queue, so it is the queue pair that moves. An lcore that finds another's
 * frame leaves it in the port, and fetches the queue pair between two rounds. That is usually at
 * its very first frame. The QPN stays in the block of its home, the engine that made it.
 */
#pragma once

#include "stack/host/leases.h"
#include "stack/wire/envelope.h"

struct engine;

/* Where the queue pairs of one leased block are. */
struct whereabouts {
	struct engine *home;
	const struct lease *lease;
	/* The owner's index plus one, or 0 at home. It changes with both engines held. */
	_Atomic uint8_t away[QPN_BLOCK_SIZE];
	_Atomic uint16_t tried_ms[QPN_BLOCK_SIZE]; /* when an lcore last wanted it */
};

/* The blocks of this process's lcores, if it has more than one. */
extern struct whereabouts *_Atomic whereabouts[QPN_BLOCKS];

/* An lcore's own. */
struct steering {
	bool in_own_round;
	uint32_t wanted_qpn; /* or 0 */
	union ibv_gid wanted_by;
	uint64_t rest_until_ns;
};

/* With the engine held: follows leases_add_qp(). If memory runs out, the block's never move. */
void steering_note_qp(struct engine *engine, const struct qp *qp);

/* For a pinned engine's holder: the lcore of this process that owns the QPN; or NULL. */
struct engine *steering_owner(uint32_t qpn);

/* For an intact frame from a port, of another lcore's. Returns whether to leave it in the port. */
bool steering_wants(struct engine *engine, uint32_t qpn, const struct envelope_view *envelope);

/* These two take the engines. The first is for an lcore with a `wanted_qpn`. */
void steering_fetch(struct engine *engine);
/* For a queue pair in RESET: local peers will look for it at home. */
void steering_bring_home(struct qp *qp);
