/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two ends of the shipped transport, joined by a seeded link in simulated time. Frames are whole,
 * with envelopes and ICRCs, and pass through the same fault injection as --fault.
 */
#pragma once

#include "stack/base/settings.h"
#include "stack/transport/qp.h"

/* The fuzzer makes both small. */
#ifndef SIM_MEMORY
#define SIM_MEMORY (1U << 20)
#define SIM_WIRE_FRAMES 128
#endif
#define SIM_QKEY 0x1234
#define SIM_ALL_ACCESS                                                                             \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

/* Zero means the default, where there is one. */
struct sim_options {
	struct fault_settings faults;
	enum ibv_qp_type type; /* RC */
	enum ibv_mtu mtu;      /* 1024 */
	uint32_t first_psn;
	uint32_t link_window; /* more than the wire holds, so that it pushes back */
	uint32_t cq_depth;    /* 256 */
	uint8_t max_rd_atomic;
	bool no_rnr_retries;
	bool ipv6;
	uint8_t go_back_n; /* the ends that refuse selective repeat: 1 for `a`, 2 for `b` */
	uint32_t ack_hold_ns;
};

struct sim_node;

struct sim_wire {
	struct link_tx link;
	struct link_batcher batcher;
	uint32_t sent;
	uint32_t delivered;
	uint32_t lengths[SIM_WIRE_FRAMES];
	uint8_t frames[SIM_WIRE_FRAMES][FRAME_MAX];
};

struct sim_node {
	struct transport transport;
	struct egress egress;
	struct sim_wire wire;
	struct pd pd;
	struct cq *send_cq;
	struct cq *receive_cq;
	struct qp *qp;
	struct address_handle peer;
	uint8_t *memory;
	struct region *region;
	uint32_t events; /* a bit for each enum ibv_event_type */
	uint32_t notifications;
	/* Sees each packet that is about to arrive here. Returning false loses it. */
	bool (*filter)(struct sim_node *node, const struct packet *packet);
	uint32_t filter_state;
	uint64_t express_random;
};

struct sim {
	struct sim_options options;
	uint64_t now_ns;
	struct sim_node a;
	struct sim_node b;
};

/* Both ends are in RTS, with SIM_MEMORY zeroed bytes registered for every access. */
struct sim *sim_open(struct sim_options options);
void sim_close(struct sim *sim);

/* Moves frames, or time if there are none. False when nothing will ever happen again. */
bool sim_step(struct sim *sim);
void sim_run(struct sim *sim);
void sim_run_for(struct sim *sim, uint64_t duration_ns);

int sim_modify(struct sim_node *node, struct ibv_qp_attr attributes, int mask);
struct region *sim_register(struct sim_node *node, struct region_layout layout);
void sim_deregister(struct region *region);
struct ibv_sge sim_sge(const struct sim_node *node, uint32_t offset, uint32_t length);

/* A signalled request from `a`, between the same offset of both memories. */
struct ibv_send_wr sim_request(struct sim *sim, enum ibv_wr_opcode opcode, struct ibv_sge *sge);
void sim_post(struct sim_node *node, struct ibv_send_wr request);
void sim_post_receive(struct sim_node *node, uint64_t wr_id, struct ibv_sge sge);
/* Hands `node` a packet as if its peer had sent it. A payload is zeros. */
void sim_inject(struct sim_node *node, struct packet packet);

/* Asserts that the next completion has this status, and returns it. */
struct ibv_wc sim_expect(struct cq *cq, enum ibv_wc_status status);
uint64_t sim_counter(const struct sim_node *node, enum counter counter);
bool sim_untouched(const struct sim_node *node);
