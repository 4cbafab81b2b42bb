/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A model NIC, with RSS, four queues, and whichever habits of real drivers it is given. Debian has
 * no headers for writing a DPDK driver, so it is preloaded, and answers DPDK's calls for the port
 * of
 * `--vdev net_null`. MODEL_NIC lists its habits, as NAME=NUMBER with commas between, and MODEL_WIRE
 * names the file that joins it to another.
 */
#pragma once

#include <rte_ethdev.h>

#include "stack/base/link.h"
#include "stack/base/spinlock.h"

#define MODEL_QUEUES 4
#define MODEL_RING_MAX 2048
#define MODEL_HELD_MAX 8192

/* Each is off while it is 0. */
struct habits {
	unsigned long end;	    /* of the wire: 0 or 1 */
	unsigned long ring;	    /* its receive rings are no longer than this */
	unsigned long fill;	    /* it fills this many rings for each queue, like vmxnet3 */
	unsigned long hoard;	    /* it keeps this many sent buffers, and frees only in a burst */
	unsigned long no_padding;   /* it sends runts, which the wire loses */
	unsigned long vlan_filter;  /* it takes no tagged frame until a VLAN is added */
	unsigned long mtu;	    /* its largest, with an overhead of 14 bytes, like gve */
	unsigned long link_ms;	    /* the link comes up this long after a start */
	unsigned long pace_ns;	    /* it gives one frame in this long, so a sender outruns it */
	unsigned long reset_at;	    /* at this frame it dies and asks for a reset */
	unsigned long reset_faults; /* so many resets fail */
	unsigned long hang_at;	    /* at this frame it stops sending, and says nothing */
};

/* What has arrived for one queue. A frame that finds it full is lost, as there are no pauses. */
struct wire_ring {
	struct spinlock senders;
	_Atomic uint32_t head;
	_Atomic uint32_t tail;
	struct {
		uint32_t length;
		uint8_t bytes[FRAME_MAX];
	} frames[MODEL_RING_MAX];
};

struct wire_end {
	_Atomic uint32_t queue_count; /* 0 while it is stopped */
	_Atomic uint32_t ring_size;
	_Atomic uint64_t missed;
	atomic_bool takes_tags;
	struct wire_ring rings[MODEL_QUEUES];
};

struct held_buffers {
	unsigned int count;
	struct rte_mbuf *each[MODEL_HELD_MAX];
};

struct model_queue {
	struct rte_mempool *pool;
	struct wire_ring *ring;
	uint64_t next_frame_ns;
	struct held_buffers posted; /* for receiving */
	struct held_buffers sent;
};

struct model {
	struct habits habits;
	struct wire_end *near;
	struct wire_end *far;
	uint16_t port_id;
	rte_eth_dev_cb_fn on_reset;
	_Atomic uint64_t frames_sent;
	_Atomic uint64_t link_up_ns;
	atomic_bool dead;
	atomic_bool hung;
	struct model_queue queues[MODEL_QUEUES];
};

extern struct model model;

uint16_t model_receive(void *queue, struct rte_mbuf **frames, uint16_t capacity);
uint16_t model_transmit(void *queue, struct rte_mbuf **frames, uint16_t count);

static inline void held_free(struct held_buffers *held)
{
	rte_pktmbuf_free_bulk(held->each, held->count);
	held->count = 0;
}
