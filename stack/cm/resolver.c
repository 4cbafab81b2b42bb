/* SPDX-License-Identifier: BSD-3-Clause */
/* From a destination's address to the way that leads there. */
#include <errno.h>
#include <stdlib.h>

#include "stack/base/log.h"
#include "stack/base/random.h"
#include "stack/cm/id.h"
#include "stack/cm/mad_queue.h"
#include "stack/net/address.h"
#include "stack/net/resolution.h"
#include "stack/net/route.h"

/* It is apart from its ID, which may be destroyed just as the answer comes. */
struct next_hop_wait {
	struct resolution resolution;
	struct cm_id *id;
};

void id_refresh_way(struct cm_id *id)
{
	struct gid_entry source = {0};
	uint16_t source_port = address_port(&id->local);

	port_gid((unsigned int)port_gid_index(&id->way.local), &source);
	id->way.traffic_class = id->options.tos;
	id->way.sl = qos_from_tos(id->options.tos, &source.priorities).sl;
	id->way.hop_limit = HOP_LIMIT_DEFAULT;
	/* With no port to tell them apart, connections must still spread over a network's paths. */
	if (!source_port)
		source_port = (uint16_t)random_secret();
	id->way.flow_label = flow_label_from_ports(source_port, address_port(&id->remote));
}

static void on_next_hop(struct resolution *resolution, int error)
{
	struct next_hop_wait *wait = container_of(resolution, struct next_hop_wait, resolution);
	struct cm_id *id;

	manager_lock();
	id = wait->id;
	if (id) {
		id->resolving = NULL;
		id->state = error ? ID_BOUND : ID_RESOLVED;
		id_report(id, &(struct cm_event){.type = CM_EVENT_RESOLVED, .status = error});
	}
	manager_leave(0);
	free(wait);
}

void id_stop_resolving(struct cm_id *id)
{
	if (!id->resolving)
		return;
	if (resolution_cancel(&id->resolving->resolution))
		free(id->resolving);
	else
		id->resolving->id = NULL;
	id->resolving = NULL;
}

static int find_next_hop(struct cm_id *id, const struct route *route, uint64_t timeout_ns)
{
	struct next_hop_wait *wait = malloc(sizeof(*wait));
	int error;

	if (!wait)
		return -ENOMEM;
	*wait = (struct next_hop_wait){.resolution.done = on_next_hop, .id = id};
	error = resolution_start(&wait->resolution, route->gid_index, &route->destination,
				 timeout_ns);
	if (error == -EINPROGRESS)
		id->resolving = wait;
	else
		free(wait);
	return error;
}

static union ibv_gid loopback_like(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) ? gid_from_ipv4(htobe32(INADDR_LOOPBACK))
				: gid_from_bytes(AF_INET6, &in6addr_loopback);
}

static int resolve(struct cm_id *id, const union cm_address *destination, uint64_t timeout_ns)
{
	bool ipv6 = destination->any.sa_family == AF_INET6;
	union ibv_gid target = address_gid(destination);
	union ibv_gid source = address_gid(&id->local);
	struct route route;
	int error;

	if (gid_is_any(&target))
		target = gid_is_any(&source) ? loopback_like(&target) : source;
	if (!gid_is_any(&source) && gid_is_ipv4(&source) != gid_is_ipv4(&target))
		return refuse(EINVAL, "the bound address and the destination differ in family");
	error = route_find(&route, &source, &target, ipv6 ? destination->ipv6.sin6_scope_id : 0);
	if (error)
		return error;
	if (gid_is_any(&source))
		source = gid_is_loopback(&target) ? target : route.source;
	id->local = address_make(&source, address_port(&id->local));
	id->remote = address_make(&target, address_port(destination));
	if (id->state == ID_IDLE)
		error = id_bind(id, &id->local, true);
	if (error) {
		id->local = (union cm_address){0};
		return error;
	}
	id->on_adapter = true;
	id->way = (struct way){.local = route.source, .remote = route.destination};
	id_refresh_way(id);
	error = route.local ? 0 : find_next_hop(id, &route, timeout_ns);
	if (!error || error == -EINPROGRESS)
		id->state = error ? ID_RESOLVING : ID_RESOLVED;
	return error;
}

int cm_resolve(struct cm_id *id, const union cm_address *destination, uint64_t timeout_ns)
{
	int family = destination->any.sa_family;
	int error = manager_enter(id);

	if (error)
		return error;
	if (family != AF_INET && family != AF_INET6)
		error = refuse(EAFNOSUPPORT, "address family %d", family);
	else if (id->state != ID_IDLE && id->state != ID_BOUND)
		error = refuse(EINVAL, "the ID is listening, or has resolved an address already");
	else
		error = resolve(id, destination, timeout_ns);
	return manager_leave(error);
}

int cm_multicast_path(struct cm_id *id, const union cm_address *group, struct ibv_ah_attr *path)
{
	union ibv_gid gid = address_gid(group);
	struct way way;
	int error = manager_enter(id);

	if (error)
		return error;
	if (id->type != IBV_QPT_UD || !id->on_adapter)
		return manager_leave(refuse(EINVAL, "only a UD ID with an address joins a group"));
	if (!gid_is_multicast(&gid))
		return manager_leave(refuse(EINVAL, "%s is not a group", gid_text(&gid).text));
	if (id->state == ID_BOUND)
		id_refresh_way(id);
	way = id->way;
	way.remote = gid;
	return manager_leave(way_to_attributes(&way, path));
}
