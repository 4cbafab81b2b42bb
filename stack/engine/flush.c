/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/flush.h"

#include "stack/base/allocation.h"
#include "stack/engine/engine.h"
#include "stack/transport/single_copy.h"

/* How long posts may stand still for a peer that lives and has no room, and for a silent one. */
#define ROOM_PATIENCE_NS (2 * SECOND)
#define SILENCE_PATIENCE_NS (250 * MILLISECOND)
/* A busy peer must not keep the process from ending, once nothing of its own is left. */
#define ANSWERING_MAX_NS (20 * MILLISECOND)
#define FLUSH_MAX_NS (30 * SECOND)
#define SURVEY_NS (20 * MILLISECOND)
/* Enough to fill a port's window. */
#define TRANSMISSIONS_MAX 32

/* When this thread left a flush unfinished, to let others in or for lack of time; or 0. */
static THREAD_LOCAL volatile uint64_t left_ns;

/* The first at or after `*qpn`, which is moved past it; or NULL. */
static struct qp *next_qp(const struct engine *engine, uint32_t *qpn)
{
	struct qp *qp = NULL;

	while (!qp && *qpn <= QPN_MASK) {
		if (engine_may_own(engine, *qpn))
			qp = engine_find_qp(engine, (*qpn)++);
		else
			*qpn += QPN_BLOCK_SIZE;
	}
	return qp;
}

/* Other threads may go on posting for ever. */
static void mark_last_posts(const struct engine *engine)
{
	struct qp *qp;

	for (uint32_t qpn = 0; (qp = next_qp(engine, &qpn));)
		qp->flush_end = load_acquire(&qp->send_queue.posted);
}

/* A packet that has left may yet be lost or refused, so only a completion ends the wait. */
static bool is_pending(const struct qp *qp)
{
	return qp->attributes.qp_state == IBV_QPS_RTS &&
	       (int32_t)(qp->flush_end - qp->requester.done) > 0;
}

static bool any_is_pending(const struct engine *engine)
{
	const struct qp *qp;

	for (uint32_t qpn = 0; (qp = next_qp(engine, &qpn));)
		if (is_pending(qp))
			return true;
	return false;
}

static bool waits_for_room(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;

	return !qp->send_queue.datagram && !requester->timed_out &&
	       (requester->rnr_retries || (int32_t)(qp->flush_end - requester->next) > 0) &&
	       peer_is_connected(container_of(qp->egress, struct peer, egress));
}

/* The count goes on from the last flush, since a search of PATH makes one for each folder. */
static bool has_stood_still(struct engine *engine)
{
	struct standstill *standstill = &engine->standstill;
	uint64_t patience_ns = SILENCE_PATIENCE_NS;
	uint64_t progress = 1;
	const struct qp *qp;

	for (uint32_t qpn = 0; (qp = next_qp(engine, &qpn));) {
		if (!is_pending(qp))
			continue;
		progress += (uint64_t)qp->requester.unacked_psn + qp->qpn;
		if (waits_for_room(qp))
			patience_ns = ROOM_PATIENCE_NS;
	}
	if (progress != standstill->progress)
		*standstill = (struct standstill){progress, engine->transport.now_ns};
	return engine->transport.now_ns > standstill->since_ns + patience_ns;
}

/*
 * The control thread may be bringing the link on which the answers come. The program's handlers run
 * here too, and may never return.
 */
static bool let_others_in(struct engine *engine)
{
	bool was_barred = allocator_is_barred;

	engine->transport.in_last_flush = allocator_is_barred = false;
	left_ns = engine->transport.now_ns;
	engine_unlock(engine);
	let_any_thread_run();
	left_ns = 0;
	allocator_is_barred = was_barred;
	if (!engine_lock_unless_stuck(engine))
		return false;
	engine->transport.in_last_flush = true;
	return true;
}

/* Whole rounds, since posts may wait for the peer's ACKs. Returns whether it still has the engine.
 */
static bool run_until_done(struct engine *engine, uint64_t most_ns)
{
	struct transport *transport = &engine->transport;
	uint64_t start_ns = clock_now_ns();
	uint64_t surveyed_ns = start_ns;

	for (unsigned int idle_rounds = 0;;) {
		bool busy;

		engine_read_clock(engine);
		busy = engine_round(engine);
		if (((!busy && transport_deadline(transport)) ||
		     transport->now_ns > start_ns + ANSWERING_MAX_NS) &&
		    !single_copy_is_pending(transport) && !any_is_pending(engine))
			break;
		if (transport->now_ns > surveyed_ns + SURVEY_NS) {
			bool is_late = transport->now_ns > start_ns + most_ns;

			surveyed_ns = transport->now_ns;
			if (is_late)
				left_ns = surveyed_ns;
			if (has_stood_still(engine) || is_late)
				return true;
		}
		idle_rounds = busy ? 0 : idle_rounds + 1;
		if ((idle_rounds > 1 || engine->waiters || signals_are_due()) &&
		    !let_others_in(engine))
			return false;
	}
	engine->standstill.progress = 0;
	return true;
}

/* One that breaks into another, or follows one that ran out of time, is short. */
void engine_flush(struct engine *engine)
{
	uint64_t most_ns;

	if (!engine_lock_unless_stuck(engine))
		return;
	most_ns = left_ns && clock_now_ns() < left_ns + ROOM_PATIENCE_NS ? SILENCE_PATIENCE_NS
									 : FLUSH_MAX_NS;
	lcore_take_doorbells(engine);
	receivers_activate_all(&engine->receivers);
	transport_release_acks(&engine->transport);
	engine->transport.in_last_flush = true;
	mark_last_posts(engine);
	if (!run_until_done(engine, most_ns))
		return;
	engine->transport.in_last_flush = false;
	transport_release_acks(&engine->transport);
	transport_transmit(&engine->transport);
	engine_unlock(engine);
}

void engine_send_waiting_posts(struct engine *engine)
{
	const struct egress *port = &engine->host.peers.uplink.egress;

	lcore_take_doorbells(engine);
	if (!list_linked(&port->node))
		return;
	engine_read_clock(engine);
	for (unsigned int i = 0; i < TRANSMISSIONS_MAX && list_linked(&port->node); i++)
		transport_transmit(&engine->transport);
	background_ensure(engine);
}

void engine_expect_unseen_end(struct engine *engine, bool expected)
{
	struct transport *transport = &engine->transport;

	if (atomic_exchange(&transport->may_end_unseen, expected) || !expected ||
	    !engine_lock_unless_stuck(engine))
		return;
	transport_release_acks(transport);
	engine_send_waiting_posts(engine);
	engine_leave(engine);
}
