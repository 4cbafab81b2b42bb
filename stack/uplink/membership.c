/* SPDX-License-Identifier: BSD-3-Clause */
/* Multicast groups are joined through the kernel, which opens the NIC's filter and speaks IGMP. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/net/address.h"
#include "stack/net/namespace.h"
#include "stack/net/port.h"
#include "stack/uplink/uplink.h"

/* Each has a socket of its own, since the kernel lets one socket join only twenty. */
struct membership {
	union ibv_gid group;
	unsigned int users;
	int fd;
	struct list node;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list memberships = LIST_INITIALIZER(memberships);

static struct membership *find(const union ibv_gid *group)
{
	list_for_each(node, &memberships) {
		struct membership *membership = container_of(node, struct membership, node);

		if (gid_equal(&membership->group, group))
			return membership;
	}
	return NULL;
}

static int join_on(int fd, const union ibv_gid *group, unsigned int ifindex)
{
	struct ip_mreqn ipv4 = {.imr_ifindex = (int)ifindex};
	struct ipv6_mreq ipv6 = {.ipv6mr_interface = ifindex};

	memcpy(&ipv4.imr_multiaddr, gid_bytes(group), sizeof(ipv4.imr_multiaddr));
	memcpy(&ipv6.ipv6mr_multiaddr, group, sizeof(*group));
	if (gid_is_ipv4(group) ? setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &ipv4, sizeof(ipv4))
			       : setsockopt(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP, &ipv6, sizeof(ipv6)))
		return errno == EADDRINUSE ? 0 : -errno;
	return 0;
}

/* Verbs name no interface, so the group is joined on the port's own and on each of its VLANs. */
static int add(const union ibv_gid *group)
{
	struct membership *membership = malloc(sizeof(*membership));
	int fd = namespace_socket(gid_family(group), SOCK_DGRAM, 0);
	int error = membership ? MIN(fd, 0) : -ENOMEM;
	struct gid_entry entry;

	for (unsigned int i = 0; !error && i < GID_TABLE_LENGTH; i++)
		if (!port_gid(i, &entry))
			error = join_on(fd, group, entry.ifindex);
	if (error) {
		descriptor_close(fd);
		free(membership);
		return refuse(-error, "cannot join %s: %s", gid_text(group).text, strerror(-error));
	}
	*membership = (struct membership){.group = *group, .users = 1, .fd = fd};
	list_append(&memberships, &membership->node);
	return 0;
}

int uplink_join(const union ibv_gid *group)
{
	struct membership *membership;
	struct port_info port;
	int error = 0;

	port_query(&port);
	if (!port.has_uplink)
		return 0;
	pthread_mutex_lock(&lock);
	membership = find(group);
	if (membership)
		membership->users++;
	else
		error = add(group);
	pthread_mutex_unlock(&lock);
	return error;
}

void uplink_leave(const union ibv_gid *group)
{
	struct membership *membership;

	pthread_mutex_lock(&lock);
	membership = find(group);
	if (membership && !--membership->users) {
		list_remove(&membership->node);
		descriptor_close(membership->fd);
		free(membership);
	}
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	list_for_each(node, &memberships)
		free(container_of(node, struct membership, node));
	list_init(&memberships);
}

HOLD_OVER_FORK(RANK_UPLINK, &lock, in_child())
