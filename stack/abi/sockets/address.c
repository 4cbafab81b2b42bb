/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/address.h"

#include "stack/abi/sockets/call.h"
#include "stack/base/next.h"
#include "stack/mem/guard.h"
#include "stack/net/address.h"

bool address_parse(const struct sockaddr *address, socklen_t length, int family,
		   struct endpoint *endpoint, unsigned int *scope)
{
	size_t needed = family == AF_INET ? sizeof(struct sockaddr_in)
					  : offsetof(struct sockaddr_in6, sin6_scope_id);
	union cm_address copy = {0};

	if (!address || length < needed || length > sizeof(struct sockaddr_storage) ||
	    !guarded_copy(&copy, address, MIN(length, sizeof(copy))) ||
	    copy.any.sa_family != family)
		return false;
	endpoint->port = be16toh(copy.ipv4.sin_port);
	endpoint->address = family == AF_INET ? gid_from_ipv4(copy.ipv4.sin_addr.s_addr)
					      : gid_from_bytes(AF_INET6, &copy.ipv6.sin6_addr);
	if (scope)
		*scope = family == AF_INET6 ? copy.ipv6.sin6_scope_id : 0;
	return true;
}

socklen_t address_build(union cm_address *address, const struct socket *socket,
			const struct endpoint *endpoint)
{
	if (socket->family == AF_INET6) {
		*address = address_from_endpoint(
			endpoint, gid_is_link_local(&endpoint->address) ? socket->scope : 0);
		return sizeof(address->ipv6);
	}
	address->ipv4 =
		(struct sockaddr_in){.sin_family = AF_INET, .sin_port = htobe16(endpoint->port)};
	memcpy(&address->ipv4.sin_addr, gid_bytes(&endpoint->address), sizeof(struct in_addr));
	return sizeof(address->ipv4);
}

int address_report(const struct socket *socket, const struct endpoint *endpoint,
		   struct sockaddr *address, socklen_t *length)
{
	union cm_address built;
	socklen_t whole = address_build(&built, socket, endpoint);
	int room;

	if (!guarded_copy(&room, length, sizeof(room)))
		return -EFAULT;
	if (room < 0)
		return -EINVAL;
	return guarded_copy(address, &built, MIN((socklen_t)room, whole)) &&
			       guarded_copy(length, &whole, sizeof(whole))
		       ? 0
		       : -EFAULT;
}

void address_learn_local(struct socket *socket)
{
	union cm_address address = {0};
	socklen_t length = sizeof(address);

	NEXT(getsockname)(socket->file.fd, &address.any, &length);
	address_parse(&address.any, length, socket->family, &socket->local, NULL);
}

int sockets_name(int fd, bool peer, struct sockaddr *address, socklen_t *length)
{
	struct socket *socket = call_begin_on_socket(fd);
	const struct connection *connection;
	int result;

	if (!socket)
		return SOCKETS_PASS;
	connection = socket->connection;
	if (socket->file.kind == FILE_FRESH || socket->file.kind == FILE_LISTENER)
		result = SOCKETS_PASS;
	else if (peer && connection &&
		 (connection->state == CONNECTION_DIALING || connection_is_closed(connection)))
		result = -ENOTCONN;
	else
		result = address_report(socket, peer ? &socket->remote : &socket->local, address,
					length);
	call_end();
	return result;
}
