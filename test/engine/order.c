/* SPDX-License-Identifier: BSD-3-Clause */
/* A program that is told of a disconnect must already be able to poll what arrived before it. */
#include <criterion/criterion.h>

#include "stack/host/gsi.h"
#include "stack/transport/cq.h"
#include "test/adapter/pair.h"
#include "test/engine/stranger.h"

static struct pair *pair;
static atomic_int completions_seen = -1;

static uint32_t steer_here(const uint8_t mad[MAD_LENGTH] UNUSED)
{
	return 0;
}

/* From this moment on, another thread can turn the datagram into an event. */
static void look_at_queue(const uint8_t mad[MAD_LENGTH] UNUSED,
			  const struct addressing *addressing UNUSED)
{
	completions_seen = !cq_looks_empty(pair->cq);
}

static void add_frame(struct link_tx *link, const struct packet *packet)
{
	union ibv_gid loopback = gid_from_ipv4(htobe32(INADDR_LOOPBACK));
	uint32_t length = packet_length(packet);
	struct envelope envelope;
	uint8_t *frame;

	envelope_build(&envelope,
		       &(struct addressing){.source = loopback, .destination = loopback});
	frame = link->ops->reserve(link, envelope.length + length + ICRC_LENGTH, 0);
	memset(packet_build(packet, frame + envelope.length), 0, packet->payload_length);
	envelope_seal(&envelope, frame, length);
}

Test(order, a_mad_does_not_overtake_a_completion_of_its_burst, .timeout = TEST_SECONDS) {
	static const struct gsi_handler handler = {steer_here, look_at_queue};
	struct ibv_recv_wr *bad;
	struct link_tx *stranger;

	gsi_set_handler(&handler);
	pair = pair_open();
	stranger = link_stranger();
	cr_assert_eq(qp_post_receive(pair->qps[1], &(struct ibv_recv_wr){0}, &bad), 0);

	engine_lock(inline_engine);
	add_frame(stranger,
		  &(struct packet){.opcode = OP_SEND_ONLY, .qpn = qp_number(pair->qps[1])});
	add_frame(stranger, &(struct packet){.opcode = SERVICE_UD | OP_SEND_ONLY,
					     .payload_length = MAD_LENGTH,
					     .qpn = QPN_GSI,
					     .qkey = QKEY_GSI});
	stranger->ops->flush(stranger, 0);
	engine_unlock(inline_engine);
	while (completions_seen < 0)
		adapter_poll();
	cr_assert_eq(completions_seen, 1);
	cr_assert_eq(pair_wait(pair), IBV_WC_SUCCESS);
	stranger->ops->close(stranger);
	pair_close(pair);
}

static void look_at_event(void *context UNUSED, enum ibv_event_type event)
{
	if (event == IBV_EVENT_SQ_DRAINED)
		completions_seen = !cq_looks_empty(pair->cq);
}

Test(order, nor_does_an_asynchronous_event, .timeout = TEST_SECONDS) {
	const struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = true};
	struct ibv_send_wr write = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
	struct qp *qp = (pair = pair_open())->qps[0];

	engine_enter(inline_engine);
	qp->created.notifier.event = look_at_event;
	cr_assert_eq(send_queue_post(&qp->send_queue, &write, &(struct ibv_send_wr *){NULL}), 0);
	qp_notice_posts(qp);
	transport_transmit(qp->transport);
	qp_apply(qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY, IBV_MTU_4096, NULL);
	engine_leave(inline_engine);
	while (completions_seen < 0)
		adapter_poll();
	cr_assert_eq(completions_seen, 1);
	pair_close(pair);
}
