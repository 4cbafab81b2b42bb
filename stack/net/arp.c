/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/arp.h"

#include <errno.h>
#include <string.h>

#include "stack/base/descriptor.h"
#include "stack/net/namespace.h"
#include "stack/net/netlink.h"

/* RFC 863. */
#define DISCARD_PORT 9

static const struct {
	uint16_t bit;
	enum hop_state state;
	const char *name;
} states[] = {
	{NUD_PERMANENT, HOP_FRESH, "permanent"}, {NUD_NOARP, HOP_FRESH, "noarp"},
	{NUD_REACHABLE, HOP_FRESH, "reachable"}, {NUD_STALE, HOP_STALE, "stale"},
	{NUD_DELAY, HOP_STALE, "delay"},	 {NUD_PROBE, HOP_STALE, "probe"},
	{NUD_FAILED, HOP_FAILED, "failed"},	 {NUD_INCOMPLETE, HOP_UNKNOWN, "incomplete"},
};

struct arp_visit {
	void (*entry)(const struct arp_entry *entry, void *context);
	void *context;
};

bool arp_parse(struct arp_entry *entry, const struct nlmsghdr *message)
{
	const struct ndmsg *fixed = mnl_nlmsg_get_payload(message);
	struct netlink_attributes attributes = netlink_parse(message, sizeof(*fixed));
	const struct nlattr *mac = attributes.of[NDA_LLADDR];
	uint16_t state = message->nlmsg_type == RTM_DELNEIGH ? NUD_NONE : fixed->ndm_state;

	if (fixed->ndm_family != AF_INET && fixed->ndm_family != AF_INET6)
		return false;
	*entry = (struct arp_entry){
		.hop = {netlink_address(fixed->ndm_family, attributes.of[NDA_DST]),
			fixed->ndm_ifindex},
		.asking = state & (NUD_INCOMPLETE | NUD_DELAY | NUD_PROBE),
		.state_name = "none",
	};
	for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
		if (state & states[i].bit) {
			entry->state = states[i].state;
			entry->state_name = states[i].name;
		}
	}
	if (mac && mnl_attr_get_payload_len(mac) == ETH_ALEN)
		memcpy(entry->mac, mnl_attr_get_payload(mac), ETH_ALEN);
	else if (entry->state != HOP_FAILED)
		entry->state = HOP_UNKNOWN;
	/* `ip neigh flush` marks an entry failed on its way out, though nobody was asked. */
	if (entry->state == HOP_FAILED && message->nlmsg_pid && !message->nlmsg_flags)
		entry->state = HOP_UNKNOWN;
	return true;
}

static int ask(const struct hop *hop, uint16_t type, uint16_t flags, uint8_t use, mnl_cb_t each,
	       void *context)
{
	struct ndmsg fixed = {.ndm_family = gid_family(&hop->address),
			      .ndm_ifindex = (int)hop->ifindex,
			      .ndm_flags = use};
	struct netlink_request request;

	netlink_put_address(netlink_begin(&request, type, flags, &fixed, sizeof(fixed)), NDA_DST,
			    &hop->address);
	return netlink_ask(&request, each, context);
}

static int read_one(const struct nlmsghdr *message, void *context)
{
	arp_parse(context, message);
	return MNL_CB_OK;
}

void arp_get(struct arp_entry *entry, const struct hop *hop)
{
	*entry = (struct arp_entry){.hop = *hop};
	ask(hop, RTM_GETNEIGH, 0, 0, read_one, entry);
}

/* The kernel asks for the hop of any datagram, and an empty one takes no privilege. */
static int send_nothing(const struct hop *hop)
{
	struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htobe16(DISCARD_PORT)};
	struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htobe16(DISCARD_PORT)};
	int fd = namespace_socket(gid_family(&hop->address), SOCK_DGRAM, 0);
	int flags = MSG_DONTWAIT | MSG_DONTROUTE;
	int error = 0;

	if (fd < 0)
		return fd;
	memcpy(&ipv4.sin_addr, gid_bytes(&hop->address), sizeof(ipv4.sin_addr));
	memcpy(&ipv6.sin6_addr, &hop->address, sizeof(ipv6.sin6_addr));
	if (setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &hop->ifindex, sizeof(hop->ifindex)) ||
	    (gid_is_ipv4(&hop->address)
		     ? sendto(fd, "", 0, flags, (struct sockaddr *)&ipv4, sizeof(ipv4))
		     : sendto(fd, "", 0, flags, (struct sockaddr *)&ipv6, sizeof(ipv6))))
		error = -errno;
	descriptor_close(fd);
	return error;
}

/* NTF_USE would also turn the administrator's permanent entry into an ordinary one. */
int arp_solicit(const struct hop *hop)
{
	struct arp_entry entry;
	int error;

	arp_get(&entry, hop);
	if (entry.state == HOP_FRESH)
		return 0;
	error = ask(hop, RTM_NEWNEIGH, NLM_F_CREATE, NTF_USE, NULL, NULL);
	/* The program has given up CAP_NET_ADMIN since it opened the port. */
	return error == -EPERM ? send_nothing(hop) : error;
}

static int read_each(const struct nlmsghdr *message, void *context)
{
	const struct arp_visit *visit = context;
	struct arp_entry entry;

	if (arp_parse(&entry, message))
		visit->entry(&entry, visit->context);
	return MNL_CB_OK;
}

int arp_each(void (*visit)(const struct arp_entry *entry, void *context), void *context)
{
	struct ndmsg fixed = {0};
	struct netlink_request request;

	netlink_begin(&request, RTM_GETNEIGH, NLM_F_DUMP, &fixed, sizeof(fixed));
	return netlink_ask(&request, read_each, &(struct arp_visit){visit, context});
}
