/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/ipc/names.h"

#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "stack/base/random.h"
#include "stack/net/netlink.h"

/* It follows the zero byte that makes a name abstract. */
#define FAMILY "uroce/"
#define FAMILY_LENGTH sizeof(FAMILY)
#define ALIAS_MARK '~'

struct listing {
	const char *prefix;
	void (*visit)(const struct host_name *name, void *context);
	void *context;
};

struct host_address host_address_of(const char *name)
{
	struct host_address address = {.socket.sun_family = AF_UNIX};
	char *path = address.socket.sun_path;

	snprintf(path + 1, sizeof(address.socket.sun_path) - 1, FAMILY "%s", name);
	address.length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(path + 1);
	return address;
}

struct host_address host_alias_of(const char *name)
{
	char alias[sizeof(((struct sockaddr_un *)0)->sun_path) - FAMILY_LENGTH];

	snprintf(alias, sizeof(alias), "%s%c%016jx", name, ALIAS_MARK, (uintmax_t)random_secret());
	return host_address_of(alias);
}

static bool read_name(struct host_name *name, const void *path, size_t length)
{
	char *mark;

	if (length < FAMILY_LENGTH || length > sizeof(name->text) ||
	    memcmp(path, "\0" FAMILY, FAMILY_LENGTH) != 0)
		return false;
	*name = (struct host_name){.address.socket.sun_family = AF_UNIX};
	memcpy(name->address.socket.sun_path, path, length);
	name->address.length = offsetof(struct sockaddr_un, sun_path) + length;
	memcpy(name->text, name->address.socket.sun_path + FAMILY_LENGTH, length - FAMILY_LENGTH);
	mark = strchrnul(name->text, ALIAS_MARK);
	name->is_alias = *mark;
	*mark = '\0';
	return true;
}

bool host_peer_name(int connection, struct host_name *name)
{
	struct sockaddr_un address;
	socklen_t length = sizeof(address);

	return !getpeername(connection, (struct sockaddr *)&address, &length) &&
	       read_name(name, address.sun_path, length - offsetof(struct sockaddr_un, sun_path));
}

static int on_socket(const struct nlmsghdr *message, void *context)
{
	const struct unix_diag_msg *socket = mnl_nlmsg_get_payload(message);
	struct netlink_attributes attributes = netlink_parse(message, sizeof(*socket));
	const struct nlattr *path = attributes.of[UNIX_DIAG_NAME];
	const struct listing *listing = context;
	struct host_name name;

	if (socket->udiag_type != SOCK_SEQPACKET || !path ||
	    !read_name(&name, mnl_attr_get_payload(path), mnl_attr_get_payload_len(path)))
		return MNL_CB_OK;
	name.user = netlink_u32(attributes.of[UNIX_DIAG_UID]);
	if (!strncmp(name.text, listing->prefix, strlen(listing->prefix)))
		listing->visit(&name, listing->context);
	return MNL_CB_OK;
}

int host_names(const char *prefix, void (*visit)(const struct host_name *name, void *context),
	       void *context)
{
	/* A socket that is bound, and is about to listen, counts as closed. */
	const struct unix_diag_req wanted = {.sdiag_family = AF_UNIX,
					     .udiag_states = 1 << TCP_LISTEN | 1 << TCP_CLOSE,
					     .udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_UID};
	struct listing listing = {prefix, visit, context};
	struct netlink_request request;

	netlink_begin(&request, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &wanted, sizeof(wanted));
	request.protocol = NETLINK_SOCK_DIAG;
	return netlink_ask(&request, on_socket, &listing);
}
