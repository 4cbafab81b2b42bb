/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/inline.h"

#include "stack/engine/round.h"
#include "stack/transport/express.h"

#define POSTS_SENT_AT_ONCE 8
#define POSTS_PER_BURST 16
#define SHORT_POST_BYTES 512
/* Enough to fill a ring with the shortest packets. No window ends a UC post to a fast reader. */
#define TRANSMISSIONS_PER_POST 512

static uint32_t ack_hold_ns(const struct engine *engine)
{
	if (custody_is_leased(&engine->custody))
		return engine->custody.ack_hold_ns;
	return application_rests(&engine->progress) ? 0 : ACK_HOLD_POLLED_NS;
}

/* The caller holds signals and the spinlock. This forbids cancellation too, and ends all three. */
static NOINLINE bool work_for_poller(struct engine *engine)
{
	unsigned int handled;

	engine_forbid_cancellation(engine);
	engine->transport.ack_hold_ns = ack_hold_ns(engine);
	handled = engine_work(engine);
	engine->entries += handled / 4;
	if (handled)
		background_ensure(engine);
	engine_unlock(engine);
	note_activity(&engine->progress, handled);
	return handled;
}

bool engine_poll(struct engine *engine)
{
	note_activity(&engine->progress, 1);
	signals_hold();
	if (likely(!load_relaxed(&engine->waiters) && spin_trylock(&engine->lock))) {
		keep_time(engine);
		if (engine_has_work(engine))
			return work_for_poller(engine);
		spin_unlock(&engine->lock);
	}
	signals_release();
	return false;
}

static ALWAYS_INLINE bool in_run_of_posts(struct engine *engine, const struct qp *qp)
{
	uint32_t posted;

	if (!qp->reliable || likely(++engine->progress.posts_in_a_row <= POSTS_SENT_AT_ONCE))
		return false;
	posted = load_acquire(&qp->send_queue.posted);
	return posted - qp->requester.fresh - 1 < POSTS_PER_BURST &&
	       send_queue_at(&qp->send_queue, posted - 1)->length <= SHORT_POST_BYTES;
}

static bool posts_stay_on_host(const struct qp *qp)
{
	const struct send_queue *queue = &qp->send_queue;

	if (!queue->datagram)
		return qp->path.local;
	return send_wqe_path(queue, send_queue_at(queue, load_acquire(&queue->posted) - 1))->local;
}

/* A transmission gives only a few turns, and the program may end before there is another. */
static NOINLINE void send_what_fits(struct transport *transport, const struct qp *qp)
{
	const struct requester *requester = &qp->requester;

	if (!posts_stay_on_host(qp) && !transport->may_end_unseen)
		return;
	for (unsigned int calls = 0; calls < TRANSMISSIONS_PER_POST; calls++) {
		uint32_t psn = requester->next_psn;

		transport_transmit(transport);
		if (requester->next_psn == psn || !list_linked(&requester->node))
			return;
	}
}

/*
 * On a port each burst costs a system call or a PCIe write, so a run of short posts is sent several
 * at a time. The rest leave at the next poll, when the first ACKs wake the background thread, or in
 * adapter_flush(). For a local peer every post is in shared memory before this returns.
 */
static ALWAYS_INLINE void send_posts(struct engine *engine, struct qp *qp)
{
	bool in_run = in_run_of_posts(engine, qp);

	if (in_run && !qp->path.local && !engine->transport.may_end_unseen &&
	    engine->progress.posts_in_a_row % POSTS_PER_BURST) {
		qp_notice_posts(qp);
		return;
	}
	engine->transport.frame_hints = in_run ? FRAME_IN_RUN : 0;
	if (!express_post(qp)) {
		uint32_t psn = qp->requester.next_psn;

		qp_notice_posts(qp);
		transport_transmit(&engine->transport);
		if (list_linked(&qp->requester.node) && qp->requester.next_psn != psn)
			send_what_fits(&engine->transport, qp);
	}
	engine->transport.frame_hints = 0;
}

/* An lcore might not run before the program is stopped or killed, so it is left only the port. */
void engine_ring_doorbell(struct qp *qp)
{
	struct engine *engine = engine_of(qp);

	if (unlikely(engine->mode != ENGINE_INLINE)) {
		if (engine->mode == ENGINE_INHERITED)
			return;
		if (!posts_stay_on_host(qp) && !engine->transport.may_end_unseen) {
			lcore_ring_doorbell(engine, qp);
			return;
		}
	}
	engine = engine_lock_owner(qp);
	keep_time(engine);
	send_posts(engine, qp);
	background_ensure(engine);
	engine_unlock(engine);
}

/* A thread that has a lease waits through our own calls, which do the rest. */
void engine_rest(struct engine *engine)
{
	struct custody *custody = &engine->custody;

	note_rest(&engine->progress);
	if (custody_is_leased(custody) && !custody_keeper_sleeps(custody))
		return;
	engine_enter(engine);
	if (custody_is_leased(custody))
		background_ensure(engine);
	else
		custody_hand_over(engine);
	engine_unlock(engine);
}
