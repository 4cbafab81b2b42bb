/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/requester.h"

#include "stack/transport/ack.h"
#include "stack/transport/completer.h"
#include "stack/transport/congestion.h"
#include "stack/transport/destination.h"
#include "stack/transport/emit.h"
#include "stack/transport/express.h"
#include "stack/transport/round_trip.h"
#include "stack/transport/scheduler.h"
#include "stack/transport/selective.h"
#include "stack/transport/silence.h"
#include "stack/transport/single_copy.h"
#include "stack/transport/work.h"
#include "stack/transport/zero_copy.h"

/* A bulk transfer's own short messages, such as its notifications, are no stream to yield to. */
#define LONE_IGNORED_AFTER_BULK 16
#define YIELDING_READ_PART_PACKETS 8
#define QKEY_USE_OWN 0x80000000U

/* What became of an attempt to send a packet. */
enum step {
	STEP_SENT,
	STEP_WAIT, /* for an acknowledgement */
	STEP_LINK_FULL,
};

static bool has_work(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	enum ibv_qp_state state = qp->attributes.qp_state;

	if (unlikely(requester->state == REQUESTER_AWAITS_RNR_TIMER))
		return false;
	/* Pairs with the release in send_queue_commit(). */
	if (likely(state == IBV_QPS_RTS))
		return requester->next != load_acquire(&qp->send_queue.posted);
	return state == IBV_QPS_SQD && requester->next != requester->fresh;
}

static struct egress *datagram_egress(struct qp *qp)
{
	struct send_wqe *wqe = send_queue_at(&qp->send_queue, qp->requester.next);

	return qp->transport->owner->find_egress(qp->transport, send_wqe_path(&qp->send_queue, wqe),
						 wqe->remote_queue);
}

void requester_schedule(struct qp *qp)
{
	if (!has_work(qp) || list_linked(&qp->requester.node))
		return;
	if (qp->service == SERVICE_UD) {
		qp->egress = datagram_egress(qp);
		qp->destination = &qp->egress->unreliable;
	}
	requester_choose_lane(qp);
	scheduler_add_requester(qp);
}

static bool length_allowed(const struct qp *qp, const struct send_wqe *wqe)
{
	if (work_is(wqe, WORK_EIGHT_BYTES))
		return wqe->length == sizeof(uint64_t);
	return wqe->length <= (qp->service == SERVICE_UD ? qp->mtu : MESSAGE_MAX);
}

/* Gives a request its PSNs. False if it must wait for earlier ones. */
static ALWAYS_INLINE bool start(struct qp *qp, struct send_wqe *wqe)
{
	struct requester *requester = &qp->requester;

	if (unlikely(wqe->flags & IBV_SEND_FENCE) && requester->reads_count)
		return false;
	wqe->first_psn = requester->next_psn;
	wqe->packets = wqe->opcode == WR_FLUSH ? 1 : packets_for(qp, wqe->length);
	if (wqe->opcode == IBV_WR_RDMA_READ)
		wqe->read_part = egress_bulk_yields(qp->egress, qp->transport->now_ns)
					 ? YIELDING_READ_PART_PACKETS
					 : READ_PART_PACKETS;
	if (unlikely(!length_allowed(qp, wqe)))
		wqe->status = IBV_WC_LOC_LEN_ERR;
	requester->fresh++;
	return true;
}

/* Completes a bind, an invalidate or a request that has failed, once it is the oldest. */
static COLD enum step finish_locally(struct qp *qp, struct send_wqe *wqe)
{
	struct window_bind bind;

	if (qp->requester.done != qp->requester.next)
		return STEP_WAIT;
	if (wqe->opcode == IBV_WR_BIND_MW) {
		memcpy(&bind, wqe->data, sizeof(bind));
		if (window_bind(qp->created.pd, qp->serial, &bind))
			wqe->status = IBV_WC_MW_BIND_ERR;
	} else if (wqe->opcode == IBV_WR_LOCAL_INV &&
		   window_invalidate(qp->created.pd, qp->serial, wqe->invalidate_key)) {
		wqe->status = IBV_WC_MW_BIND_ERR;
	}
	if (wqe->status != IBV_WC_SUCCESS) {
		completer_fail(qp, wqe->status);
		return STEP_WAIT;
	}
	qp->requester.next++;
	completer_retire(qp, wqe);
	return STEP_SENT;
}

static ALWAYS_INLINE bool gather(struct qp *qp, struct send_wqe *wqe, struct emission *emission,
				 const struct packet *packet, uint32_t offset, uint8_t *payload)
{
	uint32_t length = packet->payload_length;

	if (zero_copy_is_offered(qp, length) &&
	    zero_copy_attach(qp, wqe, packet->psn, offset, emission->frame, payload, length)) {
		emission->path = NULL; /* it is sealed */
		return true;
	}
	if (!(wqe->flags & IBV_SEND_INLINE))
		return sges_transfer(qp_accessor(qp), (const struct ibv_sge *)wqe->data, offset,
				     emit_transfer(qp, wqe->packets), payload, length);
	copy_short(payload, wqe->data + offset, length);
	return true;
}

/* STEP_WAIT says that the payload, at `offset` in the request, cannot be read. */
static ALWAYS_INLINE enum step emit_request(struct qp *qp, struct send_wqe *wqe,
					    const struct path *path, struct packet *packet,
					    uint32_t offset)
{
	bool again = packet->psn != qp->requester.high_psn;
	struct emission emission;
	uint8_t *payload;

	packet->selective = again && selective_offer(qp);
	payload = emit_begin(&emission, qp, path, packet);
	if (unlikely(!payload))
		return STEP_LINK_FULL;
	if (unlikely(!gather(qp, wqe, &emission, packet, offset, payload))) {
		emit_cancel(qp);
		return STEP_WAIT;
	}
	emit_end(&emission, qp);
	congestion_on_sent(qp, packet->payload_length);
	if (unlikely(again)) {
		qp->requester.packets_resent++;
		qp_count(qp, COUNTER_RESENT_PACKETS);
	}
	return STEP_SENT;
}

/* Sends the next packet, which takes `psns` PSNs. */
static ALWAYS_INLINE enum step send_packet(struct qp *qp, struct send_wqe *wqe,
					   const struct path *path, struct packet *packet,
					   uint32_t offset, uint32_t psns)
{
	struct requester *requester = &qp->requester;
	enum step step = emit_request(qp, wqe, path, packet, offset);

	if (unlikely(step == STEP_LINK_FULL))
		return step;
	if (unlikely(step == STEP_WAIT)) {
		wqe->status = IBV_WC_LOC_PROT_ERR;
		return finish_locally(qp, wqe);
	}
	requester->next_psn += psns;
	if (likely(psn_before(requester->high_psn, requester->next_psn)))
		requester->high_psn = requester->next_psn;
	if (requester->next_psn - wqe->first_psn == wqe->packets)
		requester->next++;
	return STEP_SENT;
}

static ALWAYS_INLINE enum step send_data(struct qp *qp, struct send_wqe *wqe, bool eager)
{
	uint32_t index = qp->requester.next_psn - wqe->first_psn;
	struct packet packet = data_packet(qp, wqe, index, eager);
	const struct path *path = &qp->path;
	enum step step;

	if (qp->service == SERVICE_UD) {
		path = send_wqe_path(&qp->send_queue, wqe);
		if (qp->egress->has_room && !qp->egress->has_room(qp->egress, path)) {
			qp->requester.deficit = 0;
			return STEP_LINK_FULL;
		}
		packet.qpn = wqe->remote_queue;
		packet.other_queue = qp->qpn;
		packet.qkey = wqe->qkey & QKEY_USE_OWN ? qp->attributes.qkey : wqe->qkey;
	}
	step = send_packet(qp, wqe, path, &packet, index * qp->mtu, 1);
	if (!qp->reliable && step == STEP_SENT) {
		qp->requester.unacked_psn = qp->requester.next_psn;
		if (index + 1 == wqe->packets)
			completer_retire(qp, wqe);
	}
	return step;
}

/*
 * A long READ is split at fixed packet numbers. A request that is sent again then never reaches
 * past the original, and the responder finds it among its resources as a duplicate.
 */
static uint32_t rest_of_part(const struct send_wqe *wqe, uint32_t index)
{
	if (wqe->opcode != IBV_WR_RDMA_READ)
		return 1;
	return MIN(wqe->packets - index, wqe->read_part - index % wqe->read_part);
}

/* Of a READ, an atomic or a FLUSH. */
static ALWAYS_INLINE struct packet rd_atomic_packet(const struct qp *qp, const struct send_wqe *wqe,
						    uint32_t index, uint32_t psns)
{
	struct packet packet = packet_of(qp, wqe, index, true, true);

	packet.ack_request = true;
	if (wqe->opcode == IBV_WR_RDMA_READ) {
		packet.address += (uint64_t)index * qp->mtu;
		packet.dma_length = MIN(wqe->length - index * qp->mtu, psns * qp->mtu);
	} else if (wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		packet.swap_add = wqe->swap;
		packet.compare = wqe->compare_add;
	} else if (wqe->opcode == WR_ATOMIC_WRITE) {
		packet.payload_length = sizeof(uint64_t);
	} else {
		packet.swap_add = wqe->compare_add;
		packet.flush_kind = wqe->flush_kind;
	}
	return packet;
}

static enum step send_rd_atomic(struct qp *qp, struct send_wqe *wqe)
{
	struct requester *requester = &qp->requester;
	uint32_t index = requester->next_psn - wqe->first_psn;
	uint32_t psns = rest_of_part(wqe, index);
	struct packet packet = rd_atomic_packet(qp, wqe, index, psns);
	enum step step;

	if (requester->reads_count >= MAX(qp->attributes.max_rd_atomic, 1))
		return STEP_WAIT;
	step = send_packet(qp, wqe, &qp->path, &packet, 0, psns);
	if (step == STEP_SENT)
		requester->read_ends[(requester->reads_oldest + requester->reads_count++) %
				     LIMIT_READS] = requester->next_psn;
	return step;
}

struct send_wqe *requester_work_at(const struct qp *qp, uint32_t psn)
{
	uint32_t first = qp->requester.done;

	for (uint32_t count = qp->requester.fresh - first; count > 1; count -= count / 2)
		if (!psn_before(psn, send_queue_at(&qp->send_queue, first + count / 2)->first_psn))
			first += count / 2;
	return send_queue_at(&qp->send_queue, first);
}

uint32_t requester_request_start(const struct qp *qp, uint32_t psn)
{
	const struct send_wqe *wqe = requester_work_at(qp, psn);

	return wqe->opcode == IBV_WR_RDMA_READ ? psn - (psn - wqe->first_psn) % wqe->read_part
					       : psn;
}

/* If the payload can no longer be read, nothing is sent. The go-back at the timeout reports that.
 */
bool requester_resend(struct qp *qp, uint32_t psn, bool one_response)
{
	struct send_wqe *wqe = requester_work_at(qp, psn);
	uint32_t index = psn - wqe->first_psn;
	bool rd_atomic = work_is(wqe, WORK_AWAITS_RESPONSE);
	struct packet packet =
		rd_atomic ? rd_atomic_packet(qp, wqe, index,
					     one_response ? 1 : rest_of_part(wqe, index))
			  : data_packet(qp, wqe, index, true);

	return emit_request(qp, wqe, &qp->path, &packet, rd_atomic ? 0 : index * qp->mtu) !=
	       STEP_LINK_FULL;
}

static ALWAYS_INLINE enum step take_step(struct qp *qp, bool eager)
{
	struct requester *requester = &qp->requester;
	struct send_wqe *wqe = send_queue_at(&qp->send_queue, requester->next);

	if (requester->next == requester->fresh && !start(qp, wqe))
		return STEP_WAIT;
	if (unlikely(work_is(wqe, WORK_LOCAL) || wqe->status != IBV_WC_SUCCESS))
		return finish_locally(qp, wqe);
	if (work_is(wqe, WORK_AWAITS_RESPONSE))
		return send_rd_atomic(qp, wqe);
	return send_data(qp, wqe, eager);
}

/*
 * The general path, for a queue pair that has work. The last packet of a turn asks for an ACK, so a
 * queue pair that then waits long for its next turn has nothing left in flight.
 */
static NOINLINE enum turn send_burst(struct qp *qp, int32_t budget)
{
	const struct requester *requester = &qp->requester;
	uint32_t window_end = requester->next_psn + requester_room(qp);
	uint32_t turn_end = requester->next_psn + budget;
	bool eager = congestion_wants_every_ack(qp);

	for (int32_t steps = 0; has_work(qp); steps++) {
		int32_t room = (int32_t)(window_end - requester->next_psn);
		int32_t left = (int32_t)(turn_end - requester->next_psn);
		enum referral referral;
		enum step step;

		/* Its own ACKs, or its timeout, will schedule it again. */
		if (unlikely(room <= 0) && qp->reliable)
			return TURN_DONE;
		if (left <= 0 || steps == budget ||
		    (qp->service == SERVICE_UD && steps && datagram_egress(qp) != qp->egress))
			return TURN_MORE;
		referral = single_copy_is_wanted(qp) ? single_copy_request(qp, room)
						     : REFERRAL_DECLINED;
		if (unlikely(referral == REFERRAL_LINK_FULL))
			return TURN_LINK_FULL;
		if (referral == REFERRAL_SENT ||
		    (referral == REFERRAL_DECLINED && express_send_burst(qp, MIN(room, left))))
			continue;
		step = take_step(qp, eager || MIN(room, left) == 1);
		if (unlikely(step != STEP_SENT))
			return step == STEP_WAIT ? TURN_DONE : TURN_LINK_FULL;
	}
	return TURN_DONE;
}

static NOINLINE enum turn send_paced_or_repairing(struct qp *qp, int32_t budget)
{
	int32_t allowed = congestion_allowance(qp, budget);

	if (!allowed)
		return TURN_DONE;
	if (requester_is_repairing(qp)) {
		enum turn turn = selective_repair(qp, &allowed);

		if (turn != TURN_DONE) {
			scheduler_add_requester(qp);
			return turn;
		}
	}
	/* If repairs took it all, their answers will schedule it again. */
	return allowed ? send_burst(qp, allowed) : TURN_DONE;
}

void requester_note_sent(struct qp *qp, bool was_idle)
{
	struct requester *requester = &qp->requester;
	uint32_t was_charged = requester->charged;

	requester_recharge(qp);
	if (requester->charged > was_charged) {
		if (requester->lane == LANE_BULK) {
			requester->lone_to_ignore = LONE_IGNORED_AFTER_BULK;
			qp->egress->bulk_sent_ns = qp->transport->now_ns;
		} else if (unlikely(requester->lone_to_ignore)) {
			requester->lone_to_ignore--;
		} else if (was_idle && qp->egress->bulk_sent_ns) {
			egress_note_lone_message(qp);
		}
		silence_watch(qp, was_idle);
		round_trip_on_sent(qp);
	}
	if (qp->responder.ack_held)
		ack_release(qp, true);
}

/* While bulk yields, a turn in the short lane must not run on into a long message. */
static NOINLINE int32_t count_short_messages(const struct qp *qp, int32_t most)
{
	uint32_t next = qp->requester.next;
	int32_t count = 1;

	most = MIN(most, (int32_t)(load_acquire(&qp->send_queue.posted) - next));
	while (count < most && lane_of(send_queue_at(&qp->send_queue, next + count)) == LANE_SHORT)
		count++;
	return count;
}

enum turn requester_take_turn(struct qp *qp, int32_t budget)
{
	struct requester *requester = &qp->requester;
	bool was_idle = requester->unacked_psn == requester->next_psn;
	enum turn turn;

	if (requester->lane == LANE_SHORT &&
	    unlikely(egress_bulk_yields(qp->egress, qp->transport->now_ns)))
		budget = count_short_messages(qp, budget);
	if (unlikely(congestion_is_pacing(qp) || requester_is_repairing(qp)))
		turn = send_paced_or_repairing(qp, budget);
	else
		turn = send_burst(qp, budget);
	if (qp->reliable)
		requester_note_sent(qp, was_idle);
	return turn;
}
