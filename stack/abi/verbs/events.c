/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/events.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>

#include "stack/abi/verbs/channels.h"
#include "stack/base/cleanup.h"

/* Where a public struct counts its acknowledged events. */
struct receipts {
	pthread_mutex_t *mutex;
	pthread_cond_t *changed;
	uint32_t *count;
};

#define RECEIPTS(public, field)                                                                    \
	((struct receipts){&(public)->mutex, &(public)->cond, &(public)->field})

static struct event_queue *async_queue(struct ibv_context *context)
{
	return &context_of(context)->events;
}

void raise_cq_completion(void *cq)
{
	struct verbs_cq *self = cq;

	event_queue_push(&channel_of(self->verbs.channel)->events->queue, &self->completion_events,
			 (struct ibv_async_event){.element.cq = &self->verbs});
}

void raise_cq_event(void *cq, enum ibv_event_type type)
{
	struct verbs_cq *self = cq;

	event_queue_push(async_queue(self->verbs.context), &self->async_events,
			 (struct ibv_async_event){.element.cq = &self->verbs, .event_type = type});
}

void raise_srq_event(void *srq, enum ibv_event_type type)
{
	struct verbs_srq *self = srq;

	event_queue_push(async_queue(self->verbs.context), &self->events,
			 (struct ibv_async_event){.element.srq = &self->verbs, .event_type = type});
}

void raise_qp_event(void *qp, enum ibv_event_type type)
{
	struct verbs_qp *self = qp;

	event_queue_push(async_queue(self->verbs.context), &self->events,
			 (struct ibv_async_event){.element.qp = &self->verbs, .event_type = type});
}

static void acknowledge(struct receipts receipts, unsigned int events)
{
	pthread_mutex_lock(receipts.mutex);
	*receipts.count += events;
	pthread_cond_signal(receipts.changed);
	pthread_mutex_unlock(receipts.mutex);
}

static void settle(struct ibv_context *context, struct event_queue *queue,
		   struct event_source *source, struct receipts receipts)
{
	uint32_t delivered = event_queue_forget(queue, source);

	if (context_of(context)->closing)
		return;
	pthread_mutex_lock(receipts.mutex);
	while ((int32_t)(delivered - *receipts.count) > 0) {
		log_debug("destroy: waiting until %u more events are acknowledged",
			  delivered - *receipts.count);
		pthread_cond_wait(receipts.changed, receipts.mutex);
	}
	pthread_mutex_unlock(receipts.mutex);
}

void settle_cq_events(struct verbs_cq *cq)
{
	struct ibv_cq *verbs = &cq->verbs;

	if (verbs->channel)
		settle(verbs->context, &channel_of(verbs->channel)->events->queue,
		       &cq->completion_events, RECEIPTS(verbs, comp_events_completed));
	settle(verbs->context, async_queue(verbs->context), &cq->async_events,
	       RECEIPTS(verbs, async_events_completed));
}

void settle_srq_events(struct verbs_srq *srq)
{
	settle(srq->verbs.context, async_queue(srq->verbs.context), &srq->events,
	       RECEIPTS(&srq->verbs, events_completed));
}

void settle_qp_events(struct verbs_qp *qp)
{
	settle(qp->verbs.context, async_queue(qp->verbs.context), &qp->events,
	       RECEIPTS(&qp->verbs, events_completed));
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return as_minus_one(event_queue_pop(async_queue(context), event));
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		acknowledge(RECEIPTS(event->element.cq, async_events_completed), 1);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		acknowledge(RECEIPTS(event->element.srq, events_completed), 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		acknowledge(RECEIPTS(event->element.qp, events_completed), 1);
		break;
	default:
		break;
	}
}

static void drop_reference(void *argument)
{
	struct channel_events *events = argument;

	if (!--events->references)
		free(events);
}

static int release_channel(struct object *object)
{
	struct channel_events *events = container_of(object, struct verbs_channel, object)->events;

	events->destroyed = true;
	channel_set_kind(events->queue.fd, CHANNEL_NONE);
	event_queue_free(&events->queue);
	drop_reference(events);
	return 0;
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	static const struct object_class class = {OBJECT_CHANNEL, sizeof(struct verbs_channel),
						  release_channel};
	struct verbs_channel *channel = context_create_object(context, &class);

	if (!channel)
		return NULL;
	struct channel_events *events = calloc(1, sizeof(*events));
	int error = events ? event_queue_init(&events->queue) : -ENOMEM;

	if (error) {
		free(events);
		return object_abandon(&channel->object, error);
	}
	events->references = 1;
	channel->events = events;
	channel->verbs.context = context;
	channel->verbs.fd = events->queue.fd;
	channel_set_kind(channel->verbs.fd, CHANNEL_COMPLETIONS);
	return &channel->verbs;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return object_destroy(&channel_of(channel)->object);
}

static bool needs_no_wait(void *argument)
{
	const struct channel_events *events = argument;

	return load_relaxed(&events->queue.count) || load_relaxed(&events->destroyed);
}

/* As the read of a descriptor that has since been closed: only a signal or cancellation ends it. */
static int wait_in_vain(void)
{
	sem_t never;

	sem_init(&never, 0, 0);
	sem_wait(&never);
	return -EINTR;
}

static int block_for_event(struct channel_events *events)
{
	struct _pthread_cleanup_buffer cleanup;
	bool destroyed;
	int error;

	events->references++;
	cleanup_push(&cleanup, drop_reference, events);
	error = channel_await(events->queue.fd, CHANNEL_COMPLETIONS, needs_no_wait, events);
	destroyed = events->destroyed;
	cleanup_pop(&cleanup, true);
	return error ?: destroyed ? wait_in_vain() : 0;
}

/* Returns 0 to go on to the read, or -errno. A program may also poll with this call. */
static int await_event(struct channel_events *events)
{
	if (needs_no_wait(events))
		return 0;
	pthread_testcancel();
	if (!(fcntl(events->queue.fd, F_GETFL) & O_NONBLOCK))
		return block_for_event(events);
	adapter_poll();
	return needs_no_wait(events) ? 0 : -EAGAIN;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct channel_events *events = channel_of(channel)->events;
	struct ibv_async_event event;
	int error = await_event(events) ?: event_queue_pop(&events->queue, &event);

	if (error)
		return as_minus_one(error);
	*cq = event.element.cq;
	*cq_context = event.element.cq->cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	acknowledge(RECEIPTS(cq, comp_events_completed), nevents);
}
