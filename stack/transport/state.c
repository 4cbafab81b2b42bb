/* SPDX-License-Identifier: BSD-3-Clause */
/* The queue-pair state machine and its attribute rules (IBTA 10.3 and table 91). */
#include <stdlib.h>

#include "stack/transport/ack.h"
#include "stack/transport/completer.h"
#include "stack/transport/congestion.h"
#include "stack/transport/destination.h"
#include "stack/transport/invariants.h"
#include "stack/transport/recovery.h"
#include "stack/transport/requester.h"
#include "stack/transport/resources.h"
#include "stack/transport/scheduler.h"
#include "stack/transport/selective.h"
#include "stack/transport/shown_ack.h"
#include "stack/transport/zero_copy.h"

/* The columns of the table below. */
enum column {
	COLUMN_UD,
	COLUMN_UC,
	COLUMN_RC,
	COLUMN_XRC_SEND,
	COLUMN_XRC_RECV,
	COLUMNS,
};

struct transition {
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	int required[COLUMNS];
	int optional[COLUMNS];
};

#define PORT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define ACCESS IBV_QP_ACCESS_FLAGS
#define PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define MIGRATION (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define CONNECTED(bits) bits, bits, bits, bits
#define RUNNING (IBV_QP_CUR_STATE | ACCESS | MIGRATION)
#define TO_RTS                                                                                     \
	{                                                                                          \
		IBV_QP_CUR_STATE | IBV_QP_QKEY, RUNNING, RUNNING | IBV_QP_MIN_RNR_TIMER, RUNNING,  \
			RUNNING | IBV_QP_MIN_RNR_TIMER                                             \
	}
#define DRAINED (IBV_QP_AV | ACCESS | MIGRATION | IBV_QP_PKEY_INDEX)

/* Any state may also go to RESET or ERR, with no attributes. */
static const struct transition transitions[] = {
	{IBV_QPS_RESET, IBV_QPS_INIT, {PORT | IBV_QP_QKEY, CONNECTED(PORT | ACCESS)}, {0}},
	{IBV_QPS_INIT, IBV_QPS_INIT, {0}, {PORT | IBV_QP_QKEY, CONNECTED(PORT | ACCESS)}},
	{IBV_QPS_INIT,
	 IBV_QPS_RTR,
	 {0, PEER, PEER | RESPONDER, PEER, PEER | RESPONDER},
	 {IBV_QP_PKEY_INDEX | IBV_QP_QKEY,
	  CONNECTED(IBV_QP_ALT_PATH | ACCESS | IBV_QP_PKEY_INDEX)}},
	{IBV_QPS_RTR,
	 IBV_QPS_RTS,
	 {IBV_QP_SQ_PSN, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN | REQUESTER, IBV_QP_SQ_PSN | REQUESTER,
	  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT},
	 TO_RTS},
	{IBV_QPS_RTS, IBV_QPS_RTS, {0}, TO_RTS},
	{IBV_QPS_RTS,
	 IBV_QPS_SQD,
	 {0},
	 {IBV_QP_EN_SQD_ASYNC_NOTIFY, CONNECTED(IBV_QP_EN_SQD_ASYNC_NOTIFY)}},
	{IBV_QPS_SQD, IBV_QPS_RTS, {0}, TO_RTS},
	{IBV_QPS_SQD,
	 IBV_QPS_SQD,
	 {0},
	 {IBV_QP_PKEY_INDEX | IBV_QP_QKEY, DRAINED, DRAINED | IBV_QP_PORT | REQUESTER | RESPONDER,
	  DRAINED | IBV_QP_PORT | REQUESTER, DRAINED | IBV_QP_PORT | IBV_QP_TIMEOUT | RESPONDER}},
	{IBV_QPS_SQE,
	 IBV_QPS_RTS,
	 {0},
	 {IBV_QP_CUR_STATE | IBV_QP_QKEY, IBV_QP_CUR_STATE | ACCESS}},
};

/* The attributes that are one number. A PSN's high bits are dropped, as Linux drops them. */
#define NUMBERS(ROW)                                                                               \
	ROW(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0, UINT8_MAX)                         \
	ROW(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, UINT32_MAX)                                   \
	ROW(IBV_QP_PKEY_INDEX, pkey_index, 0, 0)                                                   \
	ROW(IBV_QP_PORT, port_num, 1, 1)                                                           \
	ROW(IBV_QP_QKEY, qkey, 0, UINT32_MAX)                                                      \
	ROW(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096)                                  \
	ROW(IBV_QP_TIMEOUT, timeout, 0, 31)                                                        \
	ROW(IBV_QP_RETRY_CNT, retry_cnt, 0, 7)                                                     \
	ROW(IBV_QP_RNR_RETRY, rnr_retry, 0, 7)                                                     \
	ROW(IBV_QP_RQ_PSN, rq_psn, 0, UINT32_MAX)                                                  \
	ROW(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, LIMIT_READS)                                \
	ROW(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, 31)                                            \
	ROW(IBV_QP_SQ_PSN, sq_psn, 0, UINT32_MAX)                                                  \
	ROW(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, LIMIT_READS)                         \
	ROW(IBV_QP_PATH_MIG_STATE, path_mig_state, IBV_MIG_MIGRATED, IBV_MIG_MIGRATED)             \
	ROW(IBV_QP_DEST_QPN, dest_qp_num, 0, QPN_MASK)

struct number {
	const char *name;
	int bit;
	uint8_t offset;
	uint8_t size;
	uint32_t least;
	uint32_t most;
};

#define NUMBER(bit, field, least, most)                                                            \
	{                                                                                          \
		#field,                                                                            \
		bit,                                                                               \
		offsetof(struct ibv_qp_attr, field),                                               \
		sizeof(((struct ibv_qp_attr *)0)->field),                                          \
		least,                                                                             \
		most},
static const struct number numbers[] = {NUMBERS(NUMBER)};

static uint32_t value_of(const struct number *number, const struct ibv_qp_attr *attributes)
{
	const void *field = (const char *)attributes + number->offset;

	if (number->size == sizeof(uint8_t))
		return *(const uint8_t *)field;
	return number->size == sizeof(uint16_t) ? *(const uint16_t *)field
						: *(const uint32_t *)field;
}

static const char *name_of_lowest(int mask)
{
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (numbers[i].bit == (mask & -mask))
			return numbers[i].name;
	return (mask & -mask) == IBV_QP_AV ? "ah_attr" : "an attribute";
}

const char *qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

	return (size_t)state < ARRAY_SIZE(names) ? names[state] : "an unknown state";
}

static enum column column_of(const struct qp *qp)
{
	if (qp->service == SERVICE_XRC)
		return qp->created.xrcd ? COLUMN_XRC_RECV : COLUMN_XRC_SEND;
	if (qp->service == SERVICE_RC)
		return COLUMN_RC;
	return qp->service == SERVICE_UC ? COLUMN_UC : COLUMN_UD;
}

static int check_mask(const struct qp *qp, enum ibv_qp_state to, int mask)
{
	static const struct transition ending;
	const struct transition *found = to == IBV_QPS_RESET || to == IBV_QPS_ERR ? &ending : NULL;
	enum ibv_qp_state from = qp->attributes.qp_state;
	int missing;
	int extra;

	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++)
		if (transitions[i].from == from && transitions[i].to == to)
			found = &transitions[i];
	if (!found)
		return refuse(EINVAL, "modify QP: no way from %s to %s", qp_state_name(from),
			      qp_state_name(to));
	missing = found->required[column_of(qp)] & ~mask;
	extra = mask &
		~(found->required[column_of(qp)] | found->optional[column_of(qp)] | IBV_QP_STATE);
	if (missing || extra)
		return refuse(EINVAL, "modify QP: %s to %s %s %s (mask bits %#x)",
			      qp_state_name(from), qp_state_name(to),
			      missing ? "needs" : "cannot set",
			      name_of_lowest(missing ? missing : extra), missing ? missing : extra);
	if (from == IBV_QPS_SQD && to == IBV_QPS_SQD && qp->attributes.sq_draining)
		return refuse(EBUSY, "modify QP: the send queue has not drained yet");
	return 0;
}

int qp_check_change(const struct qp *qp, const struct ibv_qp_attr *attributes, int mask,
		    enum ibv_mtu port_mtu)
{
	enum ibv_qp_state from = qp->attributes.qp_state;
	int error = check_mask(qp, mask & IBV_QP_STATE ? attributes->qp_state : from, mask);

	if (error)
		return error;
	if (mask & IBV_QP_ALT_PATH)
		return refuse(EOPNOTSUPP, "modify QP: there are no alternate paths");
	if (mask & IBV_QP_CUR_STATE && attributes->cur_qp_state != from)
		return refuse(EINVAL, "modify QP: cur_qp_state is not %s", qp_state_name(from));
	for (const struct number *number = numbers; number < numbers + ARRAY_SIZE(numbers);
	     number++) {
		uint32_t value = mask & number->bit ? value_of(number, attributes) : number->least;

		if (value < number->least || value > number->most)
			return refuse(EINVAL, "modify QP: %s %u is not from %u to %u", number->name,
				      value, number->least, number->most);
	}
	if (mask & IBV_QP_PATH_MTU && attributes->path_mtu > port_mtu) {
		log_error(
			"a path MTU of %u is more than the link carries. Ask for %u at most, or raise the link's MTU.",
			128U << attributes->path_mtu, 128U << port_mtu);
		return -EINVAL;
	}
	return 0;
}

static void stop_requester(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	zero_copy_recall(qp);
	selective_clear(qp);
	congestion_stop(qp);
	qp->doubts_shown_ack |= requester->unacked_psn != requester->high_psn;
	requester->high_psn = requester->next_psn;
	requester->unacked_psn = requester->next_psn;
	list_remove(&requester->node);
	if (qp->destination)
		requester_recharge(qp);
	list_remove(&requester->unchecked);
	timer_stop(&qp->transport->timers, &requester->timer);
}

/* What the responder owes still leaves: the peer should learn how far it got. */
void qp_fail(struct qp *qp)
{
	if (qp->attributes.qp_state == IBV_QPS_ERR)
		return;
	qp->attributes.qp_state = IBV_QPS_ERR;
	qp->attributes.sq_draining = false;
	stop_requester(qp);
	if (qp->responder.ack_held)
		ack_release(qp, false);
	responder_resume(qp);
	store_relaxed(&qp->send_queue.open, qp->created.send_cq != NULL);
	if (qp->created.receive_cq && !qp->created.srq)
		receive_queue_set_gate(&qp->receive_queue, RECEIVES_FLUSHED);
	completer_flush(qp);
	qp_flush_receives(qp);
	if (qp->created.srq)
		qp_raise_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void reset(struct qp *qp)
{
	struct send_queue *sends = &qp->send_queue;
	uint32_t posted = load_acquire(&sends->posted);

	stop_requester(qp);
	qp->responder.resources_pending = 0;
	if (qp->responder.ack_held)
		ack_release(qp, false);
	if (qp->responder.syndrome) {
		responder_take_turn(qp, TURN_PACKETS);
		egress_touch(qp->transport, qp->egress);
	}
	list_remove(&qp->responder.node);
	qp_purge_completions(qp);
	store_relaxed(&sends->open, false);
	store_release(&sends->reclaimed, posted);
	receive_queue_set_gate(&qp->receive_queue, RECEIVES_REFUSED);
	store_release(&qp->receive_queue.taken, load_acquire(&qp->receive_queue.posted));
	free(qp->responder.resources);
	qp->requester = (struct requester){.done = posted, .next = posted, .fresh = posted};
	qp->responder = (struct responder){.receive = qp->responder.receive, .fresh_seen = posted};
	qp->attributes = (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET};
	destination_close(qp);
	qp->destination = NULL;
	qp->egress = NULL;
	free(qp->selective);
	qp->selective = NULL;
	qp->selective_agreed = false;
	qp->selective_offers = 0;
	qp->overran = false;
	qp->last_drop = (struct last_drop){0};
}

void qp_purge_completions(struct qp *qp)
{
	if (qp->created.send_cq)
		cq_purge(qp->created.send_cq, qp->transport->index, qp->qpn);
	if (qp->created.receive_cq && qp->created.receive_cq != qp->created.send_cq)
		cq_purge(qp->created.receive_cq, qp->transport->index, qp->qpn);
}

/* Nothing is in flight: the queue pair is in INIT, or its send queue has drained. */
static void change_route(struct qp *qp, struct qp_route *route)
{
	struct path old = qp->path;

	if (qp->responder.ack_held)
		ack_release(qp, false);
	qp->path = route->path;
	route->path = old;
	envelope_enable_ecn(&qp->path.envelope);
	list_remove(&qp->requester.node);
	destination_close(qp);
	qp->egress = route->egress;
	qp->destination = destination_open(qp);
	if (list_linked(&qp->responder.node)) {
		list_remove(&qp->responder.node);
		scheduler_add_responder(qp);
	}
}

static void enter(struct qp *qp, enum ibv_qp_state to, enum ibv_mtu port_mtu)
{
	enum ibv_qp_state from = qp->attributes.qp_state;

	qp->attributes.qp_state = to;
	qp->attributes.sq_draining = false;
	if (to == IBV_QPS_INIT && qp->created.receive_cq && !qp->created.srq) {
		receive_queue_set_gate(&qp->receive_queue, RECEIVES_ACCEPTED);
	} else if (to == IBV_QPS_RTR) {
		if (qp->service == SERVICE_UD)
			qp->attributes.path_mtu = port_mtu;
		qp->mtu = 128U << qp->attributes.path_mtu;
		qp->responder.expected_psn = psn_add(qp->attributes.rq_psn, 0);
	} else if (to == IBV_QPS_RTS) {
		if (from == IBV_QPS_RTR)
			recovery_start(qp);
		shown_ack_sweep(qp);
		store_relaxed(&qp->send_queue.open, qp->created.send_cq != NULL);
		requester_schedule(qp);
	} else if (to == IBV_QPS_SQD && from == IBV_QPS_RTS) {
		qp->attributes.sq_draining = true;
		completer_check_drained(qp);
	}
}

void qp_apply(struct qp *qp, const struct ibv_qp_attr *attributes, int mask, enum ibv_mtu port_mtu,
	      struct qp_route *route)
{
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attributes->qp_state : qp->attributes.qp_state;

	qp->attributes.en_sqd_async_notify = false;
	for (const struct number *number = numbers; number < numbers + ARRAY_SIZE(numbers);
	     number++)
		if (mask & number->bit)
			memcpy((char *)&qp->attributes + number->offset,
			       (const char *)attributes + number->offset, number->size);
	if (mask & IBV_QP_AV) {
		qp->attributes.ah_attr = attributes->ah_attr;
		change_route(qp, route);
	}
	if (to == IBV_QPS_RESET)
		reset(qp);
	else if (to == IBV_QPS_ERR)
		qp_fail(qp);
	else
		enter(qp, to, port_mtu);
	qp_check_invariants(qp);
}

void qp_read_attributes(const struct qp *qp, struct ibv_qp_attr *attributes)
{
	*attributes = qp->attributes;
	attributes->cur_qp_state = attributes->qp_state;
	attributes->cap = qp->created.capacity;
	attributes->rq_psn = qp->responder.expected_psn;
	attributes->sq_psn = psn_add(qp->requester.high_psn, 0);
}
