/* SPDX-License-Identifier: BSD-3-Clause */
/* A receive queue: a queue pair's own, or the body of a shared one. */
#pragma once

#include <string.h>

#include "stack/base/invariant.h"
#include "stack/transport/attributes.h"

struct receive_wqe {
	uint64_t wr_id;
	uint32_t length;
	uint32_t sge_count;
	struct ibv_sge sges[];
};

enum receive_gate {
	RECEIVES_REFUSED, /* the queue pair is in RESET, or has no queue of its own */
	RECEIVES_ACCEPTED,
	RECEIVES_FLUSHED,
};

struct receive_queue {
	uint8_t *slots;
	uint32_t mask;
	uint32_t depth;
	uint32_t max_sges;
	_Atomic uint32_t taken;

	CACHE_ALIGNED struct spinlock lock; /* among those who post, and over `gate` */
	enum receive_gate gate;
	_Atomic uint32_t posted;
};

struct xrcd {
	struct spinlock lock;
	atomic_uint users;
	atomic_uint revocations;
	struct srq *_Atomic srqs[]; /* by number less one, modulo LIMIT_XRC_SRQS */
};

struct srq {
	struct receive_queue queue;
	struct spinlock take_lock; /* among the engines, and over `limit` */
	uint32_t limit;
	uint32_t number;
	atomic_uint users;
	struct srq_attributes attributes;
};

static inline size_t receive_wqe_size(uint32_t sges)
{
	return sizeof(struct receive_wqe) + sges * sizeof(struct ibv_sge);
}

static inline struct receive_wqe *receive_queue_at(const struct receive_queue *queue,
						   uint32_t index)
{
	return (void *)(queue->slots + (index & queue->mask) * receive_wqe_size(queue->max_sges));
}

int receive_queue_init(struct receive_queue *queue, uint32_t depth, uint32_t max_sges);
void receive_queue_free(struct receive_queue *queue);
void receive_queue_set_gate(struct receive_queue *queue, enum receive_gate gate);

/* From any thread. `*flush` says that the engine must now flush the queue. */
int receive_queue_post(struct receive_queue *queue, struct ibv_recv_wr *request,
		       struct ibv_recv_wr **bad, bool *flush);

/* Copies out the oldest receive, which frees its slot. False if there is none. */
static inline bool receive_queue_take(struct receive_queue *queue, struct receive_wqe *copy)
{
	uint32_t taken = load_relaxed(&queue->taken);
	const struct receive_wqe *wqe = receive_queue_at(queue, taken);

	/* Both pair with receive_queue_post(). */
	if (taken == load_acquire(&queue->posted))
		return false;
	INVARIANT(wqe->sge_count <= queue->max_sges);
	if (likely(wqe->sge_count == 1))
		memcpy(copy, wqe, receive_wqe_size(1));
	else
		memcpy(copy, wqe, receive_wqe_size(wqe->sge_count));
	store_release(&queue->taken, taken + 1);
	return true;
}

/* Hides an XRC SRQ from new packets. Before srq_free(), every engine must be let go of. */
void srq_revoke(struct srq *srq);
void srq_free(struct srq *srq);
bool srq_take(struct srq *srq, struct receive_wqe *copy);
struct srq *xrcd_find(const struct xrcd *xrcd, uint32_t number);

/* These need no engine, and are safe from any thread. */
int xrcd_create(struct xrcd **xrcd);
int xrcd_destroy(struct xrcd *xrcd);
int srq_create(struct srq_attributes *attributes, struct srq **srq);
int srq_modify(struct srq *srq, struct ibv_srq_attr *attributes, int mask);
void srq_query(struct srq *srq, struct ibv_srq_attr *attributes);
uint32_t srq_number(const struct srq *srq);
int srq_post(struct srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);
