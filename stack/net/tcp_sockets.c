/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/tcp_sockets.h"

#include <linux/sock_diag.h>
#include <string.h>

#include "stack/net/netdev.h"
#include "stack/net/port.h"

void tcp_sockets_ask(const struct inet_diag_req_v2 *wanted, uint16_t flags, mnl_cb_t visit,
		     void *context)
{
	struct netlink_request request;

	netlink_begin(&request, SOCK_DIAG_BY_FAMILY, flags, wanted, sizeof(*wanted));
	request.protocol = NETLINK_SOCK_DIAG;
	netlink_ask(&request, visit, context);
}

static int on_socket(const struct nlmsghdr *message, void *found)
{
	memcpy(found, mnl_nlmsg_get_payload(message), sizeof(struct inet_diag_msg));
	return MNL_CB_OK;
}

/* A socket that is bound to an interface is found only if that is named. */
static unsigned int interface_of(const union ibv_gid *address)
{
	int index = port_gid_index(address);
	struct gid_entry entry;

	return index < 0 || port_gid((unsigned int)index, &entry) || gid_is_loopback(address)
		       ? LOOPBACK_IFINDEX
		       : entry.ifindex;
}

struct inet_diag_msg tcp_socket_between(const struct endpoint *own, const struct endpoint *other,
					unsigned int scope)
{
	struct inet_diag_req_v2 wanted = {
		.sdiag_family = (uint8_t)gid_family(&own->address),
		.sdiag_protocol = IPPROTO_TCP,
		.id = {.idiag_sport = htobe16(own->port),
		       .idiag_dport = htobe16(other->port),
		       .idiag_if = scope ?: interface_of(&own->address),
		       .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
	};
	struct inet_diag_msg found = {0};

	memcpy(wanted.id.idiag_src, gid_bytes(&own->address), gid_byte_count(&own->address));
	memcpy(wanted.id.idiag_dst, gid_bytes(&other->address), gid_byte_count(&other->address));
	tcp_sockets_ask(&wanted, 0, on_socket, &found);
	return found;
}
