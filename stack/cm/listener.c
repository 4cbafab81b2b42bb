/* SPDX-License-Identifier: BSD-3-Clause */
/* From a request to a new ID on its listener's backlog. */
#include <stdlib.h>

#include "stack/base/log.h"
#include "stack/cm/id.h"
#include "stack/cm/ip_header.h"
#include "stack/host/directory.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/uplink/uplink.h"

/*
 * The header is the sender's word. It must not pass for another host, nor reach a listener on
 * loopback from afar: that way leads from an address to itself, and a port lets in no such frame.
 */
static bool believable(const struct ip_header *addresses, const struct way *way)
{
	if (gid_is_loopback(&addresses->source) ? !port_owns(&way->remote)
						: !gid_equal(&addresses->source, &way->remote))
		return false;
	if (gid_is_loopback(&addresses->destination))
		return gid_equal(&way->remote, &way->local);
	return port_owns(&addresses->destination);
}

/* A request that was steered just before its listener moved will be steered anew when retried. */
static int refuse_service(const struct cm_message *request, const union ibv_gid *destination)
{
	uint32_t owner = service_owner(request->service, destination, request->sender_id);

	if (owner && !owner_alive(owner))
		owner = service_owner(request->service, destination, request->sender_id);
	if (owner && !owner_is_us(owner)) {
		count_shared(COUNTER_CM_UNEXPECTED, 1);
		return ADMISSION_DROPPED;
	}
	count_shared(COUNTER_CM_NO_LISTENER, 1);
	log_debug("nobody listens on service %#jx at %s", (uintmax_t)request->service,
		  gid_text(destination).text);
	return CM_REASON_INVALID_SERVICE;
}

static int add_request(struct cm_id *listener, struct cm_connection *connection,
		       const struct ip_header *addresses)
{
	struct cm_id *id = malloc(sizeof(*id));
	uint16_t port =
		service_has_ip_header(connection->service) ? (uint16_t)connection->service : 0;

	if (!id)
		return CM_REASON_NO_RESOURCES;
	*id = (struct cm_id){.handler = listener->handler,
			     .context = listener->context,
			     .generation = listener->generation,
			     .state = ID_CONNECTION,
			     .space = listener->space,
			     .type = listener->type,
			     .options = listener->options,
			     .local = address_make(&addresses->destination, port),
			     .remote = address_make(&addresses->source, addresses->source_port),
			     .service = connection->service,
			     .on_adapter = true,
			     .way = connection->way,
			     .connection = connection,
			     .listener = listener};
	list_append(&listener->backlog, &id->backlog_node);
	listener->backlog_length++;
	connection->user = id;
	return ADMISSION_GRANTED;
}

int listener_admit(struct cm_connection *connection, const struct cm_message *request)
{
	struct ip_header addresses;
	struct cm_id *listener;
	struct claim *claim;

	if (!ip_header_read(&addresses, request)) {
		count_shared(COUNTER_CM_BAD_REQUEST, 1);
		return CM_REASON_CONSUMER;
	}
	/* A SIDR request names no way, so for another service than rdma_cm's it has no address. */
	if (gid_is_any(&addresses.destination))
		addresses = (struct ip_header){connection->way.remote, connection->way.local,
					       addresses.source_port};
	if (!believable(&addresses, &connection->way)) {
		count_shared(COUNTER_CM_BAD_REQUEST, 1);
		return CM_REASON_INVALID_GID;
	}
	claim = claim_find(request->service, &addresses.destination);
	if (!claim)
		return refuse_service(request, &addresses.destination);
	listener = container_of(claim, struct cm_id, listening);
	if (listener->type != request->type) {
		count_shared(COUNTER_CM_BAD_REQUEST, 1);
		return CM_REASON_INVALID_TRANSPORT;
	}
	if (listener->backlog_length >= listener->backlog_limit) {
		count_shared(COUNTER_CM_BACKLOG_FULL, 1);
		return ADMISSION_DROPPED;
	}
	return add_request(listener, connection, &addresses);
}

void id_leave_backlog(struct cm_id *id)
{
	if (!id->listener)
		return;
	id->listener->backlog_length--;
	id->listener = NULL;
	list_remove(&id->backlog_node);
}

void listener_close(struct cm_id *id)
{
	if (id->state != ID_LISTENING)
		return;
	claim_release(&id->listening);
	uplink_stop_attracting(id->attraction);
	id->attraction = 0;
	list_for_each(node, &id->backlog) {
		struct cm_id *request = container_of(node, struct cm_id, backlog_node);

		if (request->pending & 1U << CM_EVENT_REQUEST)
			id_free(request);
		else
			id_leave_backlog(request);
	}
}

void cm_take(struct cm_id *id)
{
	if (manager_enter(id))
		return;
	id_leave_backlog(id);
	manager_leave(0);
}
