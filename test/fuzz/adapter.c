/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The running adapter, fed frames through a ring: its steering, every type of queue pair,
 * multicast, and QP1 as far as a listener of the CM and one of SDP. No byte outside a granted range
 * changes.
 */
#include <unistd.h>

#include "drivers/shm/shm.h"
#include "stack/adapter/adapter.h"
#include "stack/cm/cm.h"
#include "stack/cm/ip_header.h"
#include "stack/cm/message.h"
#include "stack/engine/engines.h"
#include "stack/ipc/socket.h"
#include "stack/sdp/knock.h"
#include "test/fuzz/exposed.h"
#include "test/fuzz/forgery.h"

#define RDMA_CM_TCP 0x106
#define PORT 7000

static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD,
					 IBV_QPT_XRC_RECV};
static struct qp *qps[ARRAY_SIZE(types)];
static struct srq *srq;
static struct srq *xrc_srq;
static struct arena arena;
static struct xrcd *xrcd;
static struct pd *pd;
static struct cq *cq;
static struct link_tx *ring;
static union ibv_gid loopback;
static union ibv_gid group;

static void answer_request(struct cm_id *id, const struct cm_event *event, void *context UNUSED)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR};
	struct cm_description description;
	int mask;

	if (event->type != CM_EVENT_REQUEST)
		return;
	cm_describe(id, &description);
	cm_qp_attributes(id, &attributes, &mask);
	if (event->parameters.qpn % 2)
		cm_accept(id, &(struct cm_parameters){0});
	cm_destroy(id);
}

static void start_listeners(void)
{
	static atomic_bool defers;
	union cm_address any = {.ipv4 = {.sin_family = AF_INET, .sin_port = htobe16(PORT)}};
	struct cm_id *id;

	demand(!cm_create(RDMA_CM_TCP, IBV_QPT_RC, answer_request, NULL, &id));
	demand(!cm_bind(id, &any) && !cm_listen(id, 4));
	hub_lock();
	knocks_prepare();
	demand(!knocks_listen(PORT, &defers, &id));
	hub_unlock();
}

/* The ring seems to come from this process, which is every queue pair's peer. */
void target_prepare(void)
{
	struct link_rx *receiver;
	int ends[2];

	loopback = gid_from_ipv4(htobe32(INADDR_LOOPBACK));
	group = gid_from_ipv4(htobe32(0xe0000063));
	demand(!adapter_start() && !pd_create(&pd) && !xrcd_create(&xrcd) && !host_pair(ends));
	demand(!shm_tx_open(&(struct shm_end){.connection = ends[0]}, 0, &ring));
	demand(!shm_rx_open(&(struct shm_end){.connection = ends[1], .peer = getpid()}, &receiver));
	demand(!engine_add_receiver(inline_engine, receiver));
	start_listeners();
}

static void begin(void)
{
	struct cq_attributes completions = {.depth = rarely() ? 2 : 256};
	struct srq_attributes shared = {.pd = pd, .capacity = {.max_wr = 8, .max_sge = 1}};

	arena_open(&arena, pd, region_destroy);
	demand(!cq_create(&completions, &cq) && !srq_create(&shared, &srq));
	shared.xrcd = xrcd;
	shared.cq = cq;
	demand(!srq_create(&shared, &xrc_srq));
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		struct qp_attributes attributes = {.type = types[i],
						   .pd = pd,
						   .xrcd = xrcd,
						   .send_cq = cq,
						   .receive_cq = cq,
						   .srq = i == 1 ? srq : NULL,
						   .capacity = {8, 8, 1, 1, 0},
						   .signal_all = true};

		demand(!qp_create(&attributes, &qps[i]));
		exposed_connect(qps[i], adapter_home_qpn());
		demand(types[i] != IBV_QPT_UD || !qp_attach_multicast(qps[i], &group));
	}
}

static void end(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		demand(types[i] != IBV_QPT_UD || !qp_detach_multicast(qps[i], &group));
		demand(!qp_destroy(qps[i]));
	}
	demand(!srq_destroy(srq) && (!xrc_srq || !srq_destroy(xrc_srq)) && !cq_destroy(cq));
	arena_close(&arena);
}

static void send_frame(const struct packet *packet, const void *payload, bool bare)
{
	struct addressing addressing = {
		.source = loopback, .destination = packet->qpn == QPN_MULTICAST ? group : loopback};
	uint32_t flags =
		rarely() ? draw(2 * FRAME_SUMMED) : FRAME_STEERED | (bare ? FRAME_BARE : 0);
	struct envelope envelope;
	uint8_t frame[FRAME_MAX];
	uint32_t length;
	uint8_t *place;

	envelope_build(&envelope, &addressing);
	length = bare ? forge_packet(frame, packet, payload)
		      : forge_frame(frame, &envelope, packet, payload);
	place = ring->ops->reserve(ring, length, flags);
	if (place)
		memcpy(place, frame, length);
	ring->ops->flush(ring, 0);
	while (cm_progress())
		;
}

static void forge(void)
{
	const struct qp *qp = draw_from(qps);
	struct packet packet;

	engine_lock(inline_engine);
	packet = draw_packet(&arena, qp->service, EXPOSED_MTU, qp->responder.expected_psn,
			     qp->requester.unacked_psn);
	engine_unlock(inline_engine);
	packet.qpn = (rarely() ? QPN_MULTICAST : draw_near(qp->qpn)) & QPN_MASK;
	packet.qkey = EXPOSED_QKEY;
	packet.other_queue = draw_near(xrc_srq ? srq_number(xrc_srq) : 1);
	send_frame(&packet, NULL, qp->service != SERVICE_UD && !draw(2));
}

static void request_connection(void)
{
	static uint32_t requests;
	struct packet packet = {.opcode = SERVICE_UD | OP_SEND_ONLY,
				.payload_length = MAD_LENGTH,
				.qpn = QPN_GSI,
				.qkey = QKEY_GSI};
	bool sdp = draw(2);
	struct cm_message message = {.kind = rarely() != sdp ? CM_SIDR_REQ : CM_REQ,
				     .sender_id = ++requests,
				     .way = {.local = loopback, .remote = loopback},
				     .type = IBV_QPT_RC,
				     .mtu = IBV_MTU_1024};
	struct cm_parameters *offer = &message.parameters;
	struct greeting hello = {.source.port = 1, .destination.port = PORT};
	uint8_t mad[MAD_LENGTH];

	message.service = (sdp ? SDP_SPACE : RDMA_CM_TCP) << PORT_BITS | PORT;
	offer->qpn = adapter_home_qpn() | requests % QPN_BLOCK_SIZE;
	if (sdp)
		offer->private_length = greeting_build(offer->private_data, SDP_HELLO, &hello);
	else
		ip_header_add(offer, &(struct ip_header){loopback, loopback, 1},
			      CM_PRIVATE_REQUEST);
	message_build(&message, mad);
	while (damage(mad, sizeof(mad)))
		;
	send_frame(&packet, mad, false);
}

static void post_receive(void)
{
	struct qp *qp = draw_from(qps);
	struct ibv_recv_wr request = {.num_sge = 1};
	struct ibv_recv_wr *bad;
	struct ibv_sge sge;

	if (qp->service != SERVICE_XRC) {
		exposed_post_receive(qp, &arena);
	} else if (xrc_srq) {
		sge = arena_lend(&arena, draw_message_length(EXPOSED_MTU));
		request.sg_list = &sge;
		srq_post(xrc_srq, &request, &bad);
	}
}

static void post_send(void)
{
	exposed_post_send(qps[draw(3)], &arena);
}

static void interfere(void)
{
	struct ibv_wc completions[8];

	switch (draw(4)) {
	case 0:
		cq_poll(cq, ARRAY_SIZE(completions), completions, NULL);
		break;
	case 1:
		exposed_connect(draw_from(qps), adapter_home_qpn());
		break;
	case 2:
		arena_revoke(&arena, draw(ZONES));
		break;
	default:
		demand(!xrc_srq || !srq_destroy(xrc_srq));
		xrc_srq = NULL;
	}
}

void target_run(void)
{
	static void (*const moves[])(void) = {forge, post_receive,	 forge,	   post_send,
					      forge, request_connection, interfere};

	begin();
	while (input_left())
		draw_from(moves)();
	end();
}
