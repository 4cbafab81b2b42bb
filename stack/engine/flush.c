/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/flush.h"

#include "stack/engine/engine.h"
#include "stack/transport/single_copy.h"

/*
 * A peer that opens no window for this long is taken to be stopped or dead. By then its ring has
 * let go of the datagrams behind its own.
 */
#define STANDSTILL_NS (250 * MILLISECOND)
#define FLUSH_MAX_NS (2 * SECOND)
/* A busy peer must not keep the process from ending, once nothing of its own is left. */
#define ANSWERING_MAX_NS (20 * MILLISECOND)
/* Enough to fill a port's window. */
#define TRANSMISSIONS_MAX 32

static bool has_unsent_posts(const struct qp *qp)
{
	return qp && qp->attributes.qp_state == IBV_QPS_RTS &&
	       qp->requester.state != REQUESTER_AWAITS_RNR_TIMER && !qp->requester.timed_out &&
	       qp->requester.next != load_acquire(&qp->send_queue.posted);
}

static bool any_unsent_posts(const struct engine *engine)
{
	for (uint32_t first = 0; first <= QPN_MASK; first += QPN_BLOCK_SIZE)
		for (uint32_t i = 0; i < QPN_BLOCK_SIZE && engine_may_own(engine, first); i++)
			if (has_unsent_posts(engine_find_qp(engine, first + i)))
				return true;
	return false;
}

/* Whole rounds, since posts may wait for the peer's ACKs. */
static void run_until_sent(struct engine *engine)
{
	struct transport *transport = &engine->transport;
	uint64_t start_ns = clock_now_ns();
	uint64_t moved_ns = start_ns;

	for (unsigned int idle_rounds = 0;;) {
		bool busy;

		engine_read_clock(engine);
		busy = engine_round(engine);
		if (busy)
			moved_ns = transport->now_ns;
		if (transport->now_ns > MIN(start_ns + FLUSH_MAX_NS, moved_ns + STANDSTILL_NS))
			return;
		if (((!busy && transport_deadline(transport)) ||
		     transport->now_ns > start_ns + ANSWERING_MAX_NS) &&
		    !single_copy_is_pending(transport) && !any_unsent_posts(engine))
			return;
		idle_rounds = busy ? 0 : idle_rounds + 1;
		if (idle_rounds > 1)
			let_any_thread_run();
	}
}

void engine_flush(struct engine *engine)
{
	if (!engine_lock_unless_stuck(engine))
		return;
	lcore_take_doorbells(engine);
	receivers_activate_all(&engine->receivers);
	transport_release_acks(&engine->transport);
	engine->transport.in_last_flush = true;
	run_until_sent(engine);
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
	lcore_take_doorbells(engine);
	transport_release_acks(transport);
	engine_leave(engine);
}
