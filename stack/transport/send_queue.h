/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The send queue. The application adds work requests under the queue's lock, the engine executes
 * them, and as on hardware a slot is free again once a completion at or after it has been polled.
 */
#pragma once

#include <errno.h>
#include <string.h>

#include "stack/base/invariant.h"
#include "stack/base/log.h"
#include "stack/base/spinlock.h"
#include "stack/mem/copy.h"
#include "stack/mem/region.h"
#include "stack/net/path.h"
#include "stack/transport/sges.h"

/* Opcodes that rdma-core 44 has no names for. */
#define WR_FLUSH 14
#define WR_ATOMIC_WRITE 15
#define WC_FLUSH 8
#define WC_ATOMIC_WRITE 9

struct send_wqe {
	uint64_t wr_id;
	uint64_t remote_address;
	uint32_t rkey;
	uint32_t length; /* of the message; of a FLUSH, its range */
	union {
		__be32 immediate;
		uint32_t invalidate_key; /* SEND_WITH_INV and LOCAL_INV */
		uint32_t flush_kind;	 /* the FETH */
	};
	uint8_t opcode; /* enum ibv_wr_opcode; this and the next three are compared as one word */
	uint8_t flags;	/* enum ibv_send_flags; IBV_SEND_INLINE says which kind `data` is */
	uint8_t sge_count;
	uint8_t status; /* the requester's, like the next two */
	uint32_t first_psn;
	uint32_t packets;
	uint32_t remote_queue; /* UD: the QPN. XRC: the SRQ number */
	union {
		uint32_t qkey;
		uint32_t
			read_part; /* the requester's: the packets that one READ request asks for */
	};
	uint64_t compare_add;
	uint64_t swap;
	/* Gather entries, inline bytes or a struct window_bind. A UD slot ends with its path. */
	_Alignas(8) uint8_t data[];
};

struct send_queue {
	uint8_t *slots;
	uint32_t mask;
	uint32_t stride;
	uint32_t depth;
	uint32_t max_sges;
	uint32_t max_inline;
	uint32_t opcodes;     /* a bit for each that the service has */
	uint8_t forced_flags; /* IBV_SEND_SIGNALED, if every request is */
	bool datagram;
	atomic_bool open; /* the queue pair's state allows posting */

	CACHE_ALIGNED struct spinlock lock;
	uint32_t staged;	    /* one past the last request added */
	_Atomic uint32_t posted;    /* one past the last request committed */
	_Atomic uint32_t reclaimed; /* one past the last request whose slot is free */
};

int send_queue_init(struct send_queue *queue, enum ibv_qp_type type, struct ibv_qp_cap *capacity,
		    bool signal_all);
void send_queue_free(struct send_queue *queue);

static inline struct send_wqe *send_queue_at(const struct send_queue *queue, uint32_t index)
{
	return (struct send_wqe *)(queue->slots + (size_t)(index & queue->mask) * queue->stride);
}

static inline struct path *send_wqe_path(const struct send_queue *queue, struct send_wqe *wqe)
{
	return (struct path *)((uint8_t *)wqe + queue->stride) - 1;
}

/*
 * To post: send_queue_begin(); for each request, send_queue_add() and then its fields and data;
 * send_queue_commit() or send_queue_abort(). Then the engine must be told.
 */
static inline void send_queue_begin(struct send_queue *queue)
{
	spin_lock(&queue->lock);
}

static inline bool send_queue_has_room(const struct send_queue *queue)
{
	/* Pairs with the release in cq_take(). */
	return queue->staged - load_acquire(&queue->reclaimed) < queue->depth;
}

/* send_queue_add(), once its checks have passed. */
static ALWAYS_INLINE struct send_wqe *
send_queue_stage(struct send_queue *queue, unsigned int opcode, uint64_t wr_id, unsigned int flags)
{
	struct send_wqe *wqe = send_queue_at(queue, queue->staged++);

	INVARIANT(queue->staged - load_relaxed(&queue->reclaimed) <= queue->depth);
	wqe->wr_id = wr_id;
	wqe->length = 0;
	wqe->opcode = (uint8_t)opcode;
	wqe->flags = (uint8_t)((flags & ~(unsigned int)IBV_SEND_INLINE) | queue->forced_flags);
	wqe->sge_count = 0;
	wqe->status = IBV_WC_SUCCESS;
	return wqe;
}

/* Returns 0 and a request with no data; -ENOMEM when full; -EINVAL for the opcode or state. */
static inline int send_queue_add(struct send_queue *queue, unsigned int opcode, uint64_t wr_id,
				 unsigned int flags, struct send_wqe **added)
{
	if (unlikely(!load_relaxed(&queue->open)))
		return refuse(EINVAL, "post send: the queue pair has not reached RTS");
	if (unlikely(opcode >= 32 || !(queue->opcodes >> opcode & 1)))
		return refuse(EINVAL, "post send: opcode %u is not for this queue pair", opcode);
	if (unlikely(!send_queue_has_room(queue)))
		return refuse(ENOMEM, "post send: all %u of max_send_wr are in use", queue->depth);
	*added = send_queue_stage(queue, opcode, wr_id, flags);
	return 0;
}

static inline int send_wqe_set_sges(const struct send_queue *queue, struct send_wqe *wqe,
				    const struct ibv_sge *sges, size_t count)
{
	if (unlikely(count > queue->max_sges))
		return refuse(EINVAL, "post send: num_sge %zu is above max_send_sge %u", count,
			      queue->max_sges);
	wqe->sge_count = (uint8_t)count;
	wqe->length = sges_copy((struct ibv_sge *)wqe->data, sges, count);
	return 0;
}

/* Appends bytes to the request's inline data. Only SENDs and WRITEs have any. */
static inline int send_wqe_add_inline(const struct send_queue *queue, struct send_wqe *wqe,
				      const void *bytes, size_t length)
{
	if (unlikely(length > queue->max_inline - wqe->length))
		return refuse(ENOMEM, "post send: inline data is above max_inline_data %u",
			      queue->max_inline);
	if (length)
		copy_short(wqe->data + wqe->length, bytes, length);
	wqe->length += (uint32_t)length;
	wqe->flags |= IBV_SEND_INLINE;
	return 0;
}

/* Every UD request needs this. The path is copied, so it may be closed at once. */
void send_wqe_set_destination(const struct send_queue *queue, struct send_wqe *wqe,
			      const struct path *path, uint32_t qpn, uint32_t qkey);

int send_wqe_set_bind(struct send_wqe *wqe, const struct ibv_mw *window, uint32_t new_key,
		      const struct ibv_mw_bind_info *info);

static inline void send_queue_commit(struct send_queue *queue)
{
	/* Pairs with the requester's acquire. */
	store_release(&queue->posted, queue->staged);
	spin_unlock(&queue->lock);
}

static inline void send_queue_abort(struct send_queue *queue)
{
	queue->staged = load_relaxed(&queue->posted);
	spin_unlock(&queue->lock);
}

/* What `ibv_send_wr.wr.ud.ah` must point into. */
struct address_handle {
	struct ibv_ah verbs;
	struct path path;
};

/* All of that for a list. On failure the requests before `*bad` are posted. */
int send_queue_post(struct send_queue *queue, struct ibv_send_wr *request,
		    struct ibv_send_wr **bad);

/* Writes the next hop's address, as it is now, over the start of a frame. */
static inline void path_address_frame(const struct path *path, uint8_t *frame)
{
	if (path->next_hop) {
		uint64_t address = load_relaxed(path->next_hop);

		memcpy(frame, &address, ETH_ALEN);
	}
}
