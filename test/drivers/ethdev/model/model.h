/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A model NIC: the DPDK driver of `--vdev net_model,NAME=NUMBER,...`. It has RSS, four queues, and
 * whichever habits of real drivers it is given. Like DMA, it costs its lcore no copy. Its cable
 * leads to another model through the file `wire=PATH` (wire.c), or without that to a model of a
 * RoCE card (card.c).
 */
#pragma once

#include <rte_ethdev.h>

#include "stack/base/link.h"

#define MODEL_QUEUES 4
#define MODEL_RING_MAX 2048
#define MODEL_HELD_MAX 8192

/* Each is off while it is 0. */
#define MODEL_HABITS(HABIT)                                                                        \
	HABIT(end)	    /* of the wire: 0 or 1 */                                              \
	HABIT(ring)	    /* its receive rings are no longer than this */                        \
	HABIT(fill)	    /* it fills this many rings for each queue, like vmxnet3 */            \
	HABIT(hoard)	    /* it keeps this many sent buffers, and not just its ring's worth */   \
	HABIT(no_padding)   /* it sends runts, which the wire loses */                             \
	HABIT(vlan_filter)  /* it takes no tagged frame until a VLAN is added */                   \
	HABIT(mtu)	    /* its largest, with an overhead of 14 bytes, like gve */              \
	HABIT(link_ms)	    /* the link comes up this long after a start */                        \
	HABIT(pace_ns)	    /* it gives one frame in this long, so a sender outruns it */          \
	HABIT(reset_at)	    /* at this frame it dies and asks for a reset */                       \
	HABIT(reset_faults) /* so many resets fail */                                              \
	HABIT(hang_at)	    /* at this frame it stops sending, and says nothing */                 \
	HABIT(rehash_at) /* at every so many frames, its flows go to the far end's next queue */   \
	HABIT(gbps)	 /* the card sends at this rate, and not just as fast as we take it */     \
	HABIT(no_dcqcn)	 /* the card ignores CNPs */

struct habits {
#define FIELD(name) unsigned long name;
	MODEL_HABITS(FIELD)
#undef FIELD
};

/* A driver's ring of mbufs, from the oldest. */
struct held_buffers {
	uint32_t first;
	uint32_t end;
	struct rte_mbuf *each[MODEL_HELD_MAX];
};

struct model_queue {
	CACHE_ALIGNED unsigned int id;
	struct rte_mempool *pool;
	uint64_t next_frame_ns;
	uint32_t sent_max;
	struct held_buffers posted; /* for receiving */
	struct held_buffers sent;
};

/* What is at the far end. */
struct cable {
	/* Precedes the first use of a pool. */
	void (*adopt)(struct rte_mempool *pool);
	void (*set_running)(bool running);
	void (*send)(struct rte_mbuf **frames, unsigned int count);
	/* How many frames have arrived for the queue. It is called before each take(). */
	unsigned int (*waiting)(unsigned int queue);
	/* Puts `count` of them in these buffers, with their lengths. */
	void (*take)(unsigned int queue, struct rte_mbuf **buffers, unsigned int count);
	uint64_t (*missed)(void);
};

struct model {
	struct habits habits;
	const struct cable *cable;
	struct sdk_port *port;
	uint16_t queue_count;
	uint16_t ring_size;
	bool takes_tags;
	bool isolated; /* from the kernel, which keeps all that no flow rule takes */
	bool takes_roce;
	_Atomic uint64_t link_up_ns; /* 0 once it has passed */
	atomic_bool dead;
	atomic_bool hung;
	CACHE_ALIGNED _Atomic uint64_t frames_sent; /* only if a habit needs it */
	struct model_queue queues[MODEL_QUEUES];
};

extern struct model model;
extern const struct cable cable_to_card;

const struct cable *cable_to_wire(const char *path);

uint16_t model_receive(void *queue, struct rte_mbuf **frames, uint16_t capacity);
uint16_t model_transmit(void *queue, struct rte_mbuf **frames, uint16_t count);
int model_descriptor_status(void *queue, uint16_t offset);
void model_free_held(struct held_buffers *held, uint32_t keep);
/* Of an untagged IPv4 frame, by its addresses and ports. Any other gives 0. */
uint32_t model_rss_hash(const uint8_t *frame);
bool model_frame_is_roce(const uint8_t *frame);
