/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared receive queues, and the XRC domains that number them. */
#include <errno.h>
#include <stdlib.h>

#include "stack/base/log.h"
#include "stack/transport/cq.h"
#include "stack/transport/limits.h"
#include "stack/transport/receive_queue.h"

/* A number has 24 bits, and is never 0. */
#define NUMBER_LAPS ((1U << 24) / LIMIT_XRC_SRQS - 1)

int xrcd_create(struct xrcd **xrcd)
{
	*xrcd = calloc(1, sizeof(struct xrcd) + LIMIT_XRC_SRQS * sizeof(struct srq *));
	return *xrcd ? 0 : -ENOMEM;
}

int xrcd_destroy(struct xrcd *xrcd)
{
	if (xrcd->users)
		return refuse(EBUSY, "%u queues still use the XRC domain", xrcd->users);
	free(xrcd);
	return 0;
}

struct srq *xrcd_find(const struct xrcd *xrcd, uint32_t number)
{
	/* Pairs with the release in give_number(). */
	struct srq *srq = load_acquire(&xrcd->srqs[(number - 1) % LIMIT_XRC_SRQS]);

	return srq && srq->number == number ? srq : NULL;
}

/* A message that was under way to the last queue in that place must not find this one. */
static int give_number(struct xrcd *xrcd, struct srq *srq)
{
	spin_lock(&xrcd->lock);
	for (uint32_t i = 0; i < LIMIT_XRC_SRQS && !srq->number; i++) {
		if (!load_relaxed(&xrcd->srqs[i])) {
			srq->number = xrcd->revocations % NUMBER_LAPS * LIMIT_XRC_SRQS + i + 1;
			store_release(&xrcd->srqs[i], srq);
		}
	}
	spin_unlock(&xrcd->lock);
	return srq->number ? 0 : refuse(ENOMEM, "the XRC domain has %u SRQs", LIMIT_XRC_SRQS);
}

static void count_uses(const struct srq_attributes *attributes, int change)
{
	attributes->pd->users += change;
	if (attributes->xrcd) {
		attributes->xrcd->users += change;
		attributes->cq->users += change;
	}
}

static struct srq *allocate(void)
{
	struct srq *srq = aligned_alloc(CACHE_LINE, sizeof(*srq));

	return srq ? memset(srq, 0, sizeof(*srq)) : NULL;
}

int srq_create(struct srq_attributes *attributes, struct srq **srq)
{
	struct srq *created;
	int error;

	if (!attributes->capacity.max_wr || !attributes->pd || !attributes->xrcd != !attributes->cq)
		return refuse(EINVAL, "an SRQ needs max_wr and a pd; an XRC one, an xrcd and a cq");
	created = allocate();
	if (!created)
		return -ENOMEM;
	created->attributes = *attributes;
	created->queue.gate = RECEIVES_ACCEPTED;
	error = receive_queue_init(&created->queue, attributes->capacity.max_wr,
				   attributes->capacity.max_sge);
	if (!error && attributes->xrcd)
		error = give_number(attributes->xrcd, created);
	if (error) {
		receive_queue_free(&created->queue);
		free(created);
		return error;
	}
	count_uses(attributes, 1);
	srq_query(created, &attributes->capacity);
	*srq = created;
	return 0;
}

void srq_revoke(struct srq *srq)
{
	struct xrcd *xrcd = srq->attributes.xrcd;

	if (!srq->number)
		return;
	xrcd->revocations++;
	xrcd->srqs[(srq->number - 1) % LIMIT_XRC_SRQS] = NULL;
}

void srq_free(struct srq *srq)
{
	count_uses(&srq->attributes, -1);
	receive_queue_free(&srq->queue);
	free(srq);
}

bool srq_take(struct srq *srq, struct receive_wqe *copy)
{
	struct receive_queue *queue = &srq->queue;
	bool low;
	bool taken;

	spin_lock(&srq->take_lock);
	taken = receive_queue_take(queue, copy);
	low = taken && load_relaxed(&queue->posted) - load_relaxed(&queue->taken) < srq->limit;
	if (low)
		srq->limit = 0;
	spin_unlock(&srq->take_lock);
	if (low)
		notify_event(&srq->attributes.notifier, IBV_EVENT_SRQ_LIMIT_REACHED);
	return taken;
}

static int resize(struct receive_queue *queue, uint32_t depth)
{
	struct receive_queue resized = {0};
	int error;

	if (depth < MAX(queue->posted - queue->taken, 1))
		return refuse(EINVAL, "modify SRQ: max_wr %u is below what is posted", depth);
	error = receive_queue_init(&resized, depth, queue->max_sges);
	if (error)
		return error;
	for (uint32_t index = queue->taken; index != queue->posted; index++)
		memcpy(receive_queue_at(&resized, index), receive_queue_at(queue, index),
		       receive_wqe_size(queue->max_sges));
	receive_queue_free(queue);
	queue->slots = resized.slots;
	queue->mask = resized.mask;
	queue->depth = depth;
	return 0;
}

int srq_modify(struct srq *srq, struct ibv_srq_attr *attributes, int mask)
{
	uint32_t depth;
	int error = 0;

	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return refuse(EINVAL, "modify SRQ: mask %#x has unknown bits", mask);
	spin_lock(&srq->queue.lock);
	spin_lock(&srq->take_lock);
	depth = mask & IBV_SRQ_MAX_WR ? attributes->max_wr : srq->queue.depth;
	if (mask & IBV_SRQ_LIMIT && attributes->srq_limit > depth)
		error = refuse(EINVAL, "modify SRQ: srq_limit %u is above max_wr %u",
			       attributes->srq_limit, depth);
	else if (mask & IBV_SRQ_MAX_WR)
		error = resize(&srq->queue, depth);
	if (!error && mask & IBV_SRQ_LIMIT)
		srq->limit = attributes->srq_limit;
	spin_unlock(&srq->take_lock);
	spin_unlock(&srq->queue.lock);
	return error;
}

void srq_query(struct srq *srq, struct ibv_srq_attr *attributes)
{
	spin_lock(&srq->take_lock);
	*attributes = (struct ibv_srq_attr){srq->queue.depth, srq->queue.max_sges, srq->limit};
	spin_unlock(&srq->take_lock);
}

uint32_t srq_number(const struct srq *srq)
{
	return srq->number;
}

int srq_post(struct srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
	bool flush;

	return receive_queue_post(&srq->queue, request, bad, &flush);
}
