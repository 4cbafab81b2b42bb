/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/batch.h"

#include "stack/wire/headers.h"

#define WITH_FLUSH (UINT64_C(1) << 11)
#define FETH_PLACEMENTS 3U

static struct batch *batch_of(struct ibv_qp_ex *qp)
{
	return &qp_of(&qp->qp_base)->batch;
}

/* The first error stands, and makes every later step do nothing. */
static ALWAYS_INLINE void batch_check(struct batch *batch, int error)
{
	if (unlikely(error)) {
		batch->error = error;
		batch->request = NULL;
	}
}

static ALWAYS_INLINE void end_request(struct batch *batch)
{
	if (unlikely(batch->needs_address) && !batch->error)
		batch_check(batch,
			    refuse(EINVAL, "post send: ibv_wr_set_ud_addr() was not called"));
}

static void start(struct ibv_qp_ex *qp)
{
	struct batch *batch = batch_of(qp);

	send_queue_begin(batch->queue);
	batch->request = NULL;
	batch->error = 0;
	batch->needs_address = false;
}

static int complete(struct ibv_qp_ex *qp)
{
	struct batch *batch = batch_of(qp);

	end_request(batch);
	int error = batch->error;

	if (unlikely(error)) {
		send_queue_abort(batch->queue);
		return as_errno(error);
	}
	send_queue_commit(batch->queue);
	return as_errno(qp_ring_doorbell(qp_of(&qp->qp_base)->qp));
}

static void abandon(struct ibv_qp_ex *qp)
{
	send_queue_abort(batch_of(qp)->queue);
}

/* The builders: each begins a request, or gets NULL. */

static ALWAYS_INLINE struct send_wqe *add(struct ibv_qp_ex *qp, unsigned int opcode)
{
	struct batch *batch = batch_of(qp);

	end_request(batch);
	if (likely(!batch->error))
		batch_check(batch, send_queue_add(batch->queue, opcode, qp->wr_id, qp->wr_flags,
						  &batch->request));
	batch->needs_address = batch->queue->datagram;
	return batch->request;
}

static ALWAYS_INLINE struct send_wqe *add_remote(struct ibv_qp_ex *qp, unsigned int opcode,
						 uint32_t rkey, uint64_t address)
{
	struct send_wqe *request = add(qp, opcode);

	if (likely(request)) {
		request->rkey = rkey;
		request->remote_address = address;
	}
	return request;
}

static void add_send(struct ibv_qp_ex *qp)
{
	add(qp, IBV_WR_SEND);
}

static void add_send_immediate(struct ibv_qp_ex *qp, __be32 immediate)
{
	struct send_wqe *request = add(qp, IBV_WR_SEND_WITH_IMM);

	if (likely(request))
		request->immediate = immediate;
}

static void add_invalidating(struct ibv_qp_ex *qp, unsigned int opcode, uint32_t key)
{
	struct send_wqe *request = add(qp, opcode);

	if (likely(request))
		request->invalidate_key = key;
}

static void add_send_invalidate(struct ibv_qp_ex *qp, uint32_t key)
{
	add_invalidating(qp, IBV_WR_SEND_WITH_INV, key);
}

static void add_local_invalidate(struct ibv_qp_ex *qp, uint32_t key)
{
	add_invalidating(qp, IBV_WR_LOCAL_INV, key);
}

static void add_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	add_remote(qp, IBV_WR_RDMA_READ, rkey, address);
}

static void add_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	add_remote(qp, IBV_WR_RDMA_WRITE, rkey, address);
}

static void add_write_immediate(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				__be32 immediate)
{
	struct send_wqe *request = add_remote(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address);

	if (likely(request))
		request->immediate = immediate;
}

static void add_compare_swap(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
			     uint64_t compare, uint64_t swap)
{
	struct send_wqe *request = add_remote(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address);

	if (likely(request)) {
		request->compare_add = compare;
		request->swap = swap;
	}
}

static void add_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t amount)
{
	struct send_wqe *request = add_remote(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address);

	if (likely(request))
		request->compare_add = amount;
}

static void add_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
			     const void *value)
{
	struct send_wqe *request = add_remote(qp, WR_ATOMIC_WRITE, rkey, address);

	if (likely(request)) {
		memcpy(request->data, value, sizeof(uint64_t));
		request->length = sizeof(uint64_t);
		request->flags |= IBV_SEND_INLINE;
	}
}

static void add_flush(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
		      uint8_t type, uint8_t level)
{
	struct send_wqe *request = add_remote(qp, WR_FLUSH, rkey, address);

	if (unlikely(!request))
		return;
	request->length = (uint32_t)length;
	request->flush_kind = (uint32_t)level << FETH_SELECTIVITY_SHIFT | type;
	if (length > UINT32_MAX || !type || type & ~FETH_PLACEMENTS || level > 1)
		batch_check(batch_of(qp), refuse(EINVAL, "post FLUSH: len %zu, type %u, level %u",
						 length, type, level));
}

static void add_bind(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
		     const struct ibv_mw_bind_info *where)
{
	struct send_wqe *request = add(qp, IBV_WR_BIND_MW);

	if (likely(request))
		batch_check(batch_of(qp), send_wqe_set_bind(request, mw, rkey, where));
}

static void add_segmentation(struct ibv_qp_ex *qp, void *header UNUSED, uint16_t length UNUSED,
			     uint16_t segment UNUSED)
{
	add(qp, IBV_WR_TSO);
}

/* The setters: each fills in the request that was begun last. */

static ALWAYS_INLINE struct send_wqe *current(struct batch *batch)
{
	if (unlikely(!batch->request) && !batch->error)
		batch->error = refuse(EINVAL, "post send: a setter came before any builder");
	return batch->request;
}

static void set_destination(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct batch *batch = batch_of(qp);

	if (unlikely(!current(batch)))
		return;
	if (unlikely(!ah || !batch->queue->datagram)) {
		batch_check(batch, refuse(EINVAL, "post send: ah is NULL, or this is not UD"));
		return;
	}
	const struct path *path = &container_of(ah, struct address_handle, verbs)->path;

	send_wqe_set_destination(batch->queue, batch->request, path, qpn, qkey);
	batch->needs_address = false;
	batch_check(batch, qp_reach(qp_of(&qp->qp_base)->qp, path, qpn));
}

static void set_srq_number(struct ibv_qp_ex *qp, uint32_t number)
{
	struct send_wqe *request = current(batch_of(qp));

	if (likely(request))
		request->remote_queue = number;
}

/* Whether the request gathers or scatters, and may do so inline. */
static ALWAYS_INLINE bool takes_data(struct batch *batch, bool inlined)
{
	const uint32_t sending = 1U << IBV_WR_SEND | 1U << IBV_WR_SEND_WITH_IMM |
				 1U << IBV_WR_SEND_WITH_INV | 1U << IBV_WR_RDMA_WRITE |
				 1U << IBV_WR_RDMA_WRITE_WITH_IMM;
	const uint32_t fetching = 1U << IBV_WR_RDMA_READ | 1U << IBV_WR_ATOMIC_CMP_AND_SWP |
				  1U << IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct send_wqe *request = current(batch);

	if (unlikely(!request))
		return false;
	if (unlikely(!((inlined ? sending : sending | fetching) >> request->opcode & 1))) {
		batch_check(batch, refuse(EINVAL, "post send: opcode %u takes no such data",
					  request->opcode));
		return false;
	}
	/* A later setter replaces an earlier one's data. */
	request->length = 0;
	request->sge_count = 0;
	request->flags &= (uint8_t)~IBV_SEND_INLINE;
	return true;
}

static ALWAYS_INLINE void gather(struct batch *batch, size_t count, const struct ibv_sge *sges)
{
	if (likely(takes_data(batch, false)))
		batch_check(batch, send_wqe_set_sges(batch->queue, batch->request, sges, count));
}

static void set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
	gather(batch_of(qp), count, sges);
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	gather(batch_of(qp), 1, &(struct ibv_sge){address, length, lkey});
}

static ALWAYS_INLINE void copy_in(struct batch *batch, size_t count,
				  const struct ibv_data_buf *buffers)
{
	if (unlikely(!takes_data(batch, true)))
		return;
	for (size_t i = 0; i < count && batch->request; i++)
		batch_check(batch, send_wqe_add_inline(batch->queue, batch->request,
						       buffers[i].addr, buffers[i].length));
}

static void set_inline_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *buffers)
{
	copy_in(batch_of(qp), count, buffers);
}

static void set_inline(struct ibv_qp_ex *qp, void *bytes, size_t length)
{
	copy_in(batch_of(qp), 1, &(struct ibv_data_buf){bytes, length});
}

/* The IBV_QP_EX_WITH_* flags of a send queue. Up to TSO, a flag's bit is its opcode. */
static uint64_t operations_of(const struct send_queue *queue)
{
	return (queue->opcodes & (IBV_QP_EX_WITH_TSO - 1)) |
	       (queue->opcodes >> WR_FLUSH & 1 ? WITH_FLUSH : 0) |
	       (queue->opcodes >> WR_ATOMIC_WRITE & 1 ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

int batch_install(struct verbs_qp *qp, uint64_t operations)
{
	struct send_queue *queue = qp_send_queue(qp->qp);
	struct ibv_qp_ex *extended = &qp->extended;

	if (operations & ~operations_of(queue))
		return refuse(EOPNOTSUPP, "create QP: send_ops_flags %#lx are not for this qp_type",
			      operations & ~operations_of(queue));
	qp->batch.queue = queue;
	extended->wr_start = start;
	extended->wr_complete = complete;
	extended->wr_abort = abandon;
	extended->wr_send = add_send;
	extended->wr_send_imm = add_send_immediate;
	extended->wr_send_inv = add_send_invalidate;
	extended->wr_send_tso = add_segmentation;
	extended->wr_local_inv = add_local_invalidate;
	extended->wr_bind_mw = add_bind;
	extended->wr_rdma_read = add_read;
	extended->wr_rdma_write = add_write;
	extended->wr_rdma_write_imm = add_write_immediate;
	extended->wr_atomic_cmp_swp = add_compare_swap;
	extended->wr_atomic_fetch_add = add_fetch_add;
	extended->wr_atomic_write = add_atomic_write;
	qp->wr_flush = add_flush;
	extended->wr_set_ud_addr = set_destination;
	extended->wr_set_xrc_srqn = set_srq_number;
	extended->wr_set_sge = set_sge;
	extended->wr_set_sge_list = set_sge_list;
	extended->wr_set_inline_data = set_inline;
	extended->wr_set_inline_data_list = set_inline_list;
	return 0;
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return qp_of(qp)->batch.queue ? &qp_of(qp)->extended : NULL;
}
