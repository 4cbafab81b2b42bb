/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/steering.h"

#include <stdlib.h>

#include "stack/engine/engines.h"
#include "stack/transport/migration.h"

/* A peer may spray one connection over the queues, and that must not keep the lcores moving it. */
#define TRY_INTERVAL_MS 100
/* The port's queue waits meanwhile, so an lcore that has waited in vain rests many times as long.
 */
#define WAIT_MAX_NS (100 * MICROSECOND)
#define REST_FACTOR 50

struct whereabouts *_Atomic whereabouts[QPN_BLOCKS];

void steering_note_qp(struct engine *engine, const struct qp *qp)
{
	uint32_t block = qpn_block(qp->qpn);
	struct whereabouts *made;

	if (engine->mode != ENGINE_PINNED || engines_count() < 2 || whereabouts[block])
		return;
	made = calloc(1, sizeof(*made));
	if (!made)
		return;
	made->home = engine;
	made->lease = engine->host.leases.by_block[block];
	whereabouts[block] = made;
}

struct engine *steering_owner(uint32_t qpn)
{
	const struct whereabouts *block = whereabouts[qpn_block(qpn)];
	unsigned int away = block ? load_relaxed(&block->away[qpn % QPN_BLOCK_SIZE]) : 0;

	if (away)
		return engines_at(away - 1);
	return block ? block->home : NULL;
}

bool steering_wants(struct engine *engine, uint32_t qpn, const struct envelope_view *envelope)
{
	_Atomic uint16_t *tried_ms = &whereabouts[qpn_block(qpn)]->tried_ms[qpn % QPN_BLOCK_SIZE];
	struct steering *steering = &engine->lcore.steering;
	uint16_t now_ms = engine->transport.now_ns / MILLISECOND | 1;
	uint16_t last_ms = load_relaxed(tried_ms);
	struct addressing addressing;

	if (!steering->in_own_round || steering->wanted_qpn)
		return steering->in_own_round;
	if (engine->transport.now_ns < steering->rest_until_ns ||
	    (last_ms && (uint16_t)(now_ms - last_ms) < TRY_INTERVAL_MS) ||
	    !envelope_icrc_matches(envelope))
		return false;
	store_relaxed(tried_ms, now_ms);
	envelope_read(envelope, &addressing);
	steering->wanted_qpn = qpn;
	steering->wanted_by = addressing.source;
	return true;
}

static void enter_both(struct engine *one, struct engine *other)
{
	bool in_order = one->transport.index < other->transport.index;

	engine_enter(in_order ? one : other);
	engine_enter(in_order ? other : one);
}

static void move(struct qp *qp, struct engine *from, struct engine *to)
{
	struct whereabouts *block = whereabouts[qpn_block(qp->qpn)];

	qp_move(qp, &to->transport, &to->host.peers.uplink.egress);
	/* A home goes on counting its own, and so keeps room for their timers. */
	from->host.leases.qp_count -= from != block->home;
	to->host.leases.qp_count += to != block->home;
	store_relaxed(&block->away[qp->qpn % QPN_BLOCK_SIZE],
		      to == block->home ? 0 : to->transport.index + 1);
}

/* Frames that were passed on before must not arrive behind those that now come directly. */
static bool frames_are_on_the_way(struct engine *from, struct engine *to)
{
	const struct peer *peer = from->host.peers.by_block[qpn_block(to->host.leases.home_qpn)];
	const struct link_reader *reader =
		peer && peer_is_connected(peer) ? peer->raw->reader : NULL;

	transport_transmit(&from->transport);
	return reader &&
	       reader->has_unread(reader->link, reader->mark(reader->link), from->transport.now_ns);
}

static enum mobility try_to_fetch(struct engine *engine, struct engine *owner)
{
	const struct steering *steering = &engine->lcore.steering;
	struct qp *qp = engine_find_qp(owner, steering->wanted_qpn);
	struct addressing addressing;
	enum mobility mobility = qp ? qp_mobility(qp) : QP_MUST_STAY;

	if (mobility == QP_MUST_STAY)
		return mobility;
	envelope_describe(&qp->path.envelope, &addressing);
	if (!gid_equal(&addressing.destination, &steering->wanted_by) ||
	    timers_reserve(&engine->transport.timers, engine->host.leases.qp_count + 1))
		return QP_MUST_STAY;
	if (frames_are_on_the_way(engine, owner) || mobility == QP_CAN_MOVE_SOON) {
		receivers_activate_all(&owner->receivers);
		engine_round(owner);
		return QP_CAN_MOVE_SOON;
	}
	move(qp, owner, engine);
	engine_count(engine, COUNTER_QPS_MOVED);
	return QP_CAN_MOVE;
}

void steering_fetch(struct engine *engine)
{
	struct steering *steering = &engine->lcore.steering;
	struct engine *owner = steering_owner(steering->wanted_qpn);
	uint64_t start_ns = 0;

	for (bool again = owner != engine; again;) {
		enum mobility mobility;
		uint64_t waited_ns;

		enter_both(engine, owner);
		start_ns = start_ns ?: engine->transport.now_ns;
		mobility = try_to_fetch(engine, owner);
		waited_ns = engine->transport.now_ns - start_ns;
		again = mobility == QP_CAN_MOVE_SOON && waited_ns < WAIT_MAX_NS;
		if (mobility != QP_CAN_MOVE)
			steering->rest_until_ns =
				engine->transport.now_ns +
				REST_FACTOR * MIN(waited_ns + MICROSECOND, WAIT_MAX_NS);
		engine_leave(owner);
		engine_leave(engine);
	}
	steering->wanted_qpn = 0;
}

void steering_bring_home(struct qp *qp)
{
	const struct whereabouts *block = whereabouts[qpn_block(qp->qpn)];
	struct engine *owner = engine_of(qp);

	if (owner->mode != ENGINE_PINNED || !block || owner == block->home)
		return;
	enter_both(owner, block->home);
	if (engine_of(qp) == owner && !qp->egress)
		move(qp, owner, block->home);
	engine_leave(owner);
	engine_leave(block->home);
}
