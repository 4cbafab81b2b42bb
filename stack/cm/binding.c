/* SPDX-License-Identifier: BSD-3-Clause */
/* An ID's own address, and the claims that it takes in the service table. */
#include <errno.h>
#include <string.h>

#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/base/random.h"
#include "stack/cm/explain.h"
#include "stack/cm/id.h"
#include "stack/cm/ip_header.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/uplink/uplink.h"

/* Linux's default range. */
#define EPHEMERAL_FIRST 32768
#define EPHEMERAL_PORTS 28232

union ibv_gid address_gid(const union cm_address *address)
{
	if (address->any.sa_family == AF_INET)
		return gid_from_ipv4(address->ipv4.sin_addr.s_addr);
	return gid_from_bytes(AF_INET6, &address->ipv6.sin6_addr);
}

/* Both families keep their port in the same place. */
uint16_t address_port(const union cm_address *address)
{
	return be16toh(address->ipv4.sin_port);
}

union cm_address address_make(const union ibv_gid *gid, uint16_t port)
{
	union cm_address address = {
		.ipv6 = {.sin6_family = (sa_family_t)gid_family(gid), .sin6_port = htobe16(port)}};
	struct gid_entry entry;

	memcpy(gid_is_ipv4(gid) ? (void *)&address.ipv4.sin_addr : &address.ipv6.sin6_addr,
	       gid_bytes(gid), gid_byte_count(gid));
	if (gid_is_link_local(gid) && !port_gid((unsigned int)MAX(port_gid_index(gid), 0), &entry))
		address.ipv6.sin6_scope_id = entry.ifindex;
	return address;
}

static struct claim claim_on(const struct cm_id *id, const union cm_address *address,
			     unsigned int flags)
{
	struct claim claim = {.service = (uint64_t)id->space << PORT_BITS | address_port(address),
			      .mask = SERVICE_EXACT,
			      .address = address_gid(address)};

	claim.flags = flags | (gid_is_ipv4(&claim.address) ? CLAIM_IPV4 : CLAIM_IPV6);
	if (gid_is_any(&claim.address)) {
		claim.address = (union ibv_gid){0};
		if (!id->options.ipv6_only)
			claim.flags |= CLAIM_IPV4;
	}
	return claim;
}

static int take(struct claim *claim, struct claim *replaced)
{
	struct holding conflict;
	int error = claim_take(claim, replaced, manager_owner, &conflict);

	if (error == -EADDRINUSE)
		explain_conflict(claim, &conflict);
	else if (error == -ENOSPC)
		log_error("the host's service table is full: close some listeners or connections");
	return error;
}

/* Ports are handed out in turn, so the one that was freed last is used last. */
static int take_ephemeral(struct cm_id *id, union cm_address *address, unsigned int flags)
{
	static uint32_t next;
	struct holding conflict;
	int error = -EADDRINUSE;

	if (!next)
		next = (uint32_t)random_secret();
	for (unsigned int tries = 0; tries < EPHEMERAL_PORTS && error == -EADDRINUSE; tries++) {
		address->ipv4.sin_port = htobe16(EPHEMERAL_FIRST + next++ % EPHEMERAL_PORTS);
		id->port = claim_on(id, address, flags);
		error = claim_take(&id->port, NULL, manager_owner, &conflict);
	}
	if (error != -EADDRINUSE)
		return error;
	log_error("every ephemeral port is claimed: see `uroce services`, and close some");
	return -EADDRNOTAVAIL;
}

int id_bind(struct cm_id *id, const union cm_address *address, bool to_connect)
{
	bool shared = id->options.reuse_address || id->options.shared;
	union cm_address bound = {0};
	union ibv_gid gid;
	int error = 0;

	if (address->any.sa_family == AF_INET)
		bound.ipv4 = address->ipv4;
	else if (address->any.sa_family == AF_INET6)
		bound.ipv6 = address->ipv6;
	else
		return refuse(EAFNOSUPPORT, "address family %d", address->any.sa_family);
	gid = address_gid(&bound);
	if (!gid_is_any(&gid) && !gid_is_loopback(&gid) && !port_owns(&gid))
		return refuse(EADDRNOTAVAIL, "%s is not in the GID table", gid_text(&gid).text);
	if (address_port(&bound)) {
		id->port = claim_on(id, &bound, shared ? CLAIM_SHARED : 0);
		error = take(&id->port, NULL);
	} else if (service_has_ip_header((uint64_t)id->space << PORT_BITS) &&
		   (to_connect || !id->names_service)) {
		error = take_ephemeral(id, &bound, to_connect ? CLAIM_SOURCE : 0);
	}
	if (error)
		return error;
	id->state = ID_BOUND;
	id->local = bound;
	id->on_adapter = port_gid_index(&gid) >= 0;
	if (id->on_adapter)
		id->way.local = gid;
	return 0;
}

int cm_bind(struct cm_id *id, const union cm_address *address)
{
	int error = manager_enter(id);

	if (error)
		return error;
	if (id->state != ID_IDLE)
		return manager_leave(refuse(EINVAL, "the ID is bound already"));
	return manager_leave(id_bind(id, address, false));
}

int cm_set_service(struct cm_id *id, uint64_t service, uint64_t mask)
{
	int error = manager_enter(id);

	if (error)
		return error;
	if (id->state == ID_LISTENING || id->state == ID_CONNECTION)
		return manager_leave(refuse(EINVAL, "the ID has its service already"));
	id->names_service = true;
	id->service = service;
	id->mask = mask ? mask : SERVICE_EXACT;
	return manager_leave(0);
}

static int claim_to_listen(struct cm_id *id)
{
	/* Unbound, rdma_cm listens on IPv4 alone. A service that is named has no family. */
	union cm_address any = {.ipv6.sin6_family = id->names_service ? AF_INET6 : AF_INET};
	/* Its first callers may have to be heard by spares. */
	int error = descriptors_set_aside(0);

	if (!error && id->state == ID_IDLE)
		error = id_bind(id, &any, false);
	if (error)
		return error;
	id->listening =
		claim_on(id, &id->local, CLAIM_LISTENING | (id->options.shared ? CLAIM_SHARED : 0));
	if (id->names_service) {
		id->listening.service = id->service;
		id->listening.mask = id->mask;
	}
	error = take(&id->listening, &id->port);
	if (error)
		return error;
	id->service = id->listening.service & id->listening.mask;
	id->attraction = uplink_attract(id->service, id->listening.mask, &id->listening.address);
	return 0;
}

int cm_listen(struct cm_id *id, unsigned int backlog)
{
	int error = manager_enter(id);

	if (error)
		return error;
	if (id->state == ID_IDLE || id->state == ID_BOUND)
		error = claim_to_listen(id);
	else if (id->state != ID_LISTENING)
		error = refuse(EINVAL, "an ID that has resolved an address cannot listen");
	if (error)
		return manager_leave(error);
	if (id->state != ID_LISTENING)
		list_init(&id->backlog);
	id->state = ID_LISTENING;
	id->backlog_limit = backlog;
	return manager_leave(0);
}
