/* SPDX-License-Identifier: BSD-3-Clause */
/* The manager's events as the kernel would queue them, and the wait for the next one. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "stack/abi/rdmacm/device.h"
#include "stack/abi/verbs/channels.h"
#include "stack/adapter/adapter.h"
#include "stack/base/cleanup.h"
#include "stack/base/log.h"

void channel_announce(struct channel *channel)
{
	eventfd_t ignored;

	channel->has_events = !list_empty(&channel->events);
	if (channel->fd < 0)
		return;
	if (channel->has_events)
		eventfd_write(channel->fd, 1);
	else if (channel->readable)
		eventfd_read(channel->fd, &ignored);
	channel->readable = channel->has_events;
	if (channel->has_events && channel->sleepers) {
		channel->sleepers--;
		sem_post(&channel->wakeups);
	}
}

/* A program would wait for ever for an event that was lost. */
static struct event *spare_event(struct ucma_context *context)
{
	for (size_t i = 0; i < ARRAY_SIZE(context->spares); i++)
		if (!list_linked(&context->spares[i].in_context))
			return &context->spares[i];
	return NULL;
}

struct event *event_add(struct ucma_context *context, enum event_number number, int status)
{
	struct event *allocated = malloc(sizeof(*allocated));
	struct event *event = allocated ? allocated : spare_event(context);

	if (!event) {
		log_error("out of memory: rdma_cm event %d is lost", number);
		return NULL;
	}
	*event = (struct event){.context = context,
				.spare = !allocated,
				.body = {.uid = context->uid,
					 .id = context->handle,
					 .event = number,
					 .status = (uint32_t)status}};
	list_append(&context->events, &event->in_context);
	list_append(&context->channel->events, &event->in_channel);
	channel_announce(context->channel);
	return event;
}

struct ucma_context *event_remove(struct event *event)
{
	struct ucma_context *request = event->request;

	list_remove(&event->in_channel);
	list_remove(&event->in_context);
	if (!event->spare)
		free(event);
	return request;
}

/* Returns false if nobody will hear of it. */
static bool add_request(struct ucma_context *listener, struct cm_id *id,
			const struct cm_event *news)
{
	struct ucma_context *request = listener->channel ? context_create() : NULL;
	struct event *event = request ? event_add(listener, EVENT_CONNECT_REQUEST, 0) : NULL;

	if (!event) {
		if (request)
			context_destroy(request);
		return false;
	}
	request->id = id;
	request->type = listener->type;
	request->passive = request->has_route = true;
	cm_set_context(id, request);
	event->request = request;
	event->body.id = request->handle;
	parameters_to_library(&news->parameters, request->type == IBV_QPT_UD, &event->body);
	return true;
}

static void add_news(struct ucma_context *context, const struct cm_event *news)
{
	static const enum event_number numbers[] = {
		[CM_EVENT_RESOLVED] = EVENT_ADDR_RESOLVED,
		[CM_EVENT_REPLY] = EVENT_CONNECT_RESPONSE,
		[CM_EVENT_ESTABLISHED] = EVENT_ESTABLISHED,
		[CM_EVENT_REJECTED] = EVENT_REJECTED,
		[CM_EVENT_UNREACHABLE] = EVENT_UNREACHABLE,
		[CM_EVENT_DISCONNECTED] = EVENT_DISCONNECTED,
		[CM_EVENT_TIME_WAIT_EXIT] = EVENT_TIMEWAIT_EXIT,
	};
	enum event_number number = numbers[news->type];
	bool datagram = context->type == IBV_QPT_UD;
	struct cm_description description;
	struct event *event;

	if (number == EVENT_ADDR_RESOLVED && news->status)
		number = EVENT_ADDR_ERROR;
	else if (number == EVENT_REJECTED && datagram)
		number = EVENT_UNREACHABLE;
	/* A kernel disconnects for a process that was killed, so that looks like any other end. */
	event = event_add(context, number, news->status == -ECONNRESET ? 0 : news->status);
	if (!event)
		return;
	/* Linux gives no private data with a disconnection. */
	if (number != EVENT_DISCONNECTED)
		parameters_to_library(&news->parameters, datagram, &event->body);
	if (number == EVENT_ESTABLISHED && datagram) {
		cm_describe(context->id, &description);
		event->body.param.ud.ah_attr = path_to_library(&description.path);
	}
}

void on_manager_event(struct cm_id *id, const struct cm_event *news, void *context)
{
	struct ucma_context *target = context;
	bool unheard = false;

	pthread_mutex_lock(&device_lock);
	if (news->type == CM_EVENT_REQUEST)
		unheard = !add_request(target, id, news);
	else if (target->channel && target->uid)
		add_news(target, news);
	pthread_mutex_unlock(&device_lock);
	if (unheard)
		cm_destroy(id);
}

static bool needs_no_wait(void *argument)
{
	const struct channel *channel = argument;

	return channel->has_events || channel->fd < 0;
}

/* A sleeper stays counted: the spare wake-up only makes another thread look once more. */
static void abandon_wait(void *argument)
{
	struct channel *channel = argument;

	pthread_mutex_lock(&device_lock);
	channel->waiters--;
	channel_put(channel);
	pthread_mutex_unlock(&device_lock);
}

/*
 * The descriptor may be closed or replaced under a thread that waits, so the wait of last resort is
 * sem_wait(), which takes signals and cancellation just as the kernel's write() does.
 */
static int wait_unlocked(struct channel *channel, bool first)
{
	int fd = channel->fd;
	struct _pthread_cleanup_buffer cleanup;
	int error;

	channel->waiters++;
	channel->sleepers += !first;
	pthread_mutex_unlock(&device_lock);
	if (!first)
		adapter_rest();
	cleanup_push(&cleanup, abandon_wait, channel);
	pthread_setcancelstate(caller_cancel_state, NULL);
	if (first)
		error = channel_await(fd, CHANNEL_CM, needs_no_wait, channel);
	else
		error = sem_wait(&channel->wakeups) ? -errno : 0;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	cleanup_pop(&cleanup, false);
	pthread_mutex_lock(&device_lock);
	channel->waiters--;
	return error;
}

static int wait_for_event(struct channel *channel)
{
	int error = 0;

	if (!list_empty(&channel->events))
		return 0;
	if (fcntl(channel->fd, F_GETFL) & O_NONBLOCK)
		return -EAGAIN;
	channel->has_event_thread = !pthread_equal(pthread_self(), channel->opener);
	for (bool first = true; list_empty(&channel->events) && !error; first = false)
		error = wait_unlocked(channel, first);
	return error;
}

int event_take(struct channel *channel, struct rdma_ucm_event_resp *body)
{
	int error = wait_for_event(channel);
	struct ucma_context *request;
	struct event *event;

	if (error)
		return error;
	event = container_of(channel->events.next, struct event, in_channel);
	*body = event->body;
	event->context->events_reported++;
	if (event->context->member)
		event->context->member->events_reported++;
	request = event_remove(event);
	if (request) {
		context_move(request, channel);
		cm_take(request->id);
	}
	channel_announce(channel);
	return 0;
}
