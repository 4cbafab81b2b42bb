/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/listener.h"

#include <stdlib.h>

#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/sdp/handshake.h"
#include "stack/sdp/registry.h"

/* Requests are answered at once, so this only bounds those whose way back is being resolved. */
#define REQUESTS_MAX 4096

static bool covers(const struct listener *listener, const union ibv_gid *address)
{
	const union ibv_gid *bound = &listener->local.address;

	if (!gid_is_any(bound))
		return gid_equal(bound, address);
	return gid_is_ipv4(bound) ? gid_is_ipv4(address)
				  : !gid_is_ipv4(address) || !listener->ipv6_only;
}

/* Only a peer on this host may name addresses, such as loopback's, that its packets do not have. */
static bool is_truthful(struct cm_id *id, const struct greeting *hello)
{
	struct cm_description description;

	cm_describe(id, &description);
	return port_owns(&description.path.grh.dgid) ||
	       (gid_equal(&hello->source.address, &description.path.grh.dgid) &&
		gid_equal(&hello->destination, &description.source));
}

/* Returns whether a connection now owns the ID. */
static bool answer(struct listener *listener, struct cm_id *id, const struct cm_parameters *request)
{
	struct connection *connection;
	struct greeting hello;

	if (!greeting_parse(&hello, SDP_HELLO, request->private_data, request->private_length) ||
	    !is_truthful(id, &hello)) {
		count_shared(COUNTER_SDP_MALFORMED, 1);
		return false;
	}
	if (!covers(listener, &hello.destination) || registry_is_finishing())
		return false;
	if (listener->waiting_count > listener->backlog)
		count_shared(COUNTER_SDP_BACKLOG_FULL, 1);
	if (listener->waiting_count > listener->backlog || !listener->owner ||
	    !listener->willing(listener->owner)) {
		cm_reject(id, CM_REASON_CONSUMER, REJECT_BUSY, sizeof(REJECT_BUSY));
		return false;
	}
	if (handshake_accept(id, &hello,
			     &(struct endpoint){hello.destination, listener->local.port},
			     &connection))
		return false;
	list_append(&listener->waiting, &connection->queued);
	listener->waiting_count++;
	listener->owner->changed(listener->owner, EVENTS_IN);
	return true;
}

static void on_event(struct cm_id *id, const struct cm_event *event, void *context)
{
	hub_lock();
	if (event->type != CM_EVENT_REQUEST)
		handshake_hear(context, event);
	else if (!answer(context, id, &event->parameters))
		cm_destroy(id);
	hub_unlock();
}

/* cm_destroy() waits for a handler, which may be waiting for the lock. */
static void dispose(struct task *task)
{
	struct listener *listener = container_of(task, struct listener, disposal);

	cm_destroy(listener->id);
	free(listener);
}

int sdp_listener_open(const struct listener *model, struct listener **opened)
{
	union cm_address address = address_from_endpoint(&model->local, 0);
	struct listener *listener = malloc(sizeof(*listener));
	int error;

	if (!listener)
		return -ENOMEM;
	*listener = *model;
	list_init(&listener->waiting);
	listener->disposal.run = dispose;
	error = cm_create(SDP_SPACE, IBV_QPT_RC, on_event, listener, &listener->id);
	if (error) {
		free(listener);
		return error;
	}
	error = cm_set_option(listener->id, CM_OPTION_SHARED, true);
	if (!error)
		error = cm_set_option(listener->id, CM_OPTION_IPV6_ONLY, listener->ipv6_only);
	if (!error)
		error = cm_bind(listener->id, &address);
	if (!error)
		error = cm_listen(listener->id, REQUESTS_MAX);
	if (error)
		sdp_listener_close(listener);
	else
		*opened = listener;
	return error;
}

struct connection *sdp_listener_take(struct listener *listener)
{
	struct connection *connection;

	if (list_empty(&listener->waiting))
		return NULL;
	connection = container_of(listener->waiting.next, struct connection, queued);
	list_remove(&connection->queued);
	listener->waiting_count--;
	return connection;
}

void sdp_listener_close(struct listener *listener)
{
	struct connection *connection;

	while ((connection = sdp_listener_take(listener)))
		connection_release(connection, true);
	listener->owner = NULL;
	reactor_schedule(&listener->disposal, 0);
}
