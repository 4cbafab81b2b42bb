/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/netdev.h"

#include <errno.h>
#include <linux/pkt_sched.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>

#include "stack/net/netlink.h"

/* From <linux/if.h>, which clashes with <net/if.h>. It is set sooner than IFF_RUNNING. */
#define FLAG_LOWER_UP (1U << 16)

struct netdev_visit {
	void (*netdev)(const struct netdev *netdev, void *context);
	void (*address)(const struct netdev_address *address, void *context);
	void *context;
};

struct class_search {
	unsigned int ifindex;
	struct priority_map *map;
};

static bool is_kind(const struct nlattr *kind, const char *name)
{
	return kind && !strcmp(mnl_attr_get_str(kind), name);
}

static int read_egress(const struct nlattr *attribute, void *context)
{
	const struct ifla_vlan_qos_mapping *mapping = mnl_attr_get_payload(attribute);
	struct priority_map *egress = context;

	egress->given = true;
	if (mapping->from < PRIORITIES)
		egress->sl[mapping->from] = mapping->to;
	return MNL_CB_OK;
}

static void read_parent(struct netdev *netdev, const struct netlink_attributes *link)
{
	struct netlink_attributes info = netlink_parse_nested(link->of[IFLA_LINKINFO]);
	struct netlink_attributes vlan;

	/* One whose parent is in another namespace is, to us, a plain interface. */
	if (link->of[IFLA_LINK_NETNSID])
		return;
	if (is_kind(info.of[IFLA_INFO_KIND], "macvlan"))
		netdev->wire = netlink_u32(link->of[IFLA_LINK]);
	if (!is_kind(info.of[IFLA_INFO_KIND], "vlan"))
		return;
	vlan = netlink_parse_nested(info.of[IFLA_INFO_DATA]);
	netdev->parent = netlink_u32(link->of[IFLA_LINK]);
	netdev->vlan = mnl_attr_get_u16(vlan.of[IFLA_VLAN_ID]);
	if (vlan.of[IFLA_VLAN_EGRESS_QOS])
		mnl_attr_parse_nested(vlan.of[IFLA_VLAN_EGRESS_QOS], read_egress, &netdev->egress);
}

static int read_netdev(const struct nlmsghdr *message, void *context)
{
	const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
	struct netlink_attributes attributes = netlink_parse(message, sizeof(*link));
	struct netdev netdev = {
		.ifindex = link->ifi_index,
		.ethernet = link->ifi_type == ARPHRD_ETHER,
		.loopback = link->ifi_flags & IFF_LOOPBACK,
		.has_neighbours = link->ifi_type == ARPHRD_ETHER && !(link->ifi_flags & IFF_NOARP),
		.enabled = link->ifi_flags & IFF_UP,
		.running = link->ifi_flags & FLAG_LOWER_UP,
		.mtu = netlink_u32(attributes.of[IFLA_MTU]),
		.receive_queues = netlink_u32(attributes.of[IFLA_NUM_RX_QUEUES]),
	};
	const struct netdev_visit *visit = context;

	snprintf(netdev.name, sizeof(netdev.name), "%s",
		 mnl_attr_get_str(attributes.of[IFLA_IFNAME]));
	if (netdev.ethernet && attributes.of[IFLA_ADDRESS])
		memcpy(netdev.mac, mnl_attr_get_payload(attributes.of[IFLA_ADDRESS]), ETH_ALEN);
	netdev.xdp_program =
		netlink_u32(netlink_parse_nested(attributes.of[IFLA_XDP]).of[IFLA_XDP_PROG_ID]);
	read_parent(&netdev, &attributes);
	visit->netdev(&netdev, visit->context);
	return MNL_CB_OK;
}

static int ask_for_links(const char *name, unsigned int ifindex, uint16_t flags,
			 struct netdev_visit visit)
{
	struct ifinfomsg link = {.ifi_index = (int)ifindex};
	struct netlink_request request;
	struct nlmsghdr *message = netlink_begin(&request, RTM_GETLINK, flags, &link, sizeof(link));

	if (name)
		mnl_attr_put_strz(message, IFLA_IFNAME, name);
	mnl_attr_put_u32(message, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
	return netlink_ask(&request, read_netdev, &visit);
}

static void copy_netdev(const struct netdev *netdev, void *context)
{
	*(struct netdev *)context = *netdev;
}

int netdev_get(struct netdev *netdev, const char *name, unsigned int ifindex)
{
	*netdev = (struct netdev){0};
	if (name && strlen(name) >= IF_NAMESIZE)
		return -ENODEV;
	return ask_for_links(name, ifindex, 0,
			     (struct netdev_visit){.netdev = copy_netdev, .context = netdev});
}

int netdev_each(void (*visit)(const struct netdev *netdev, void *context), void *context)
{
	return ask_for_links(NULL, 0, NLM_F_DUMP,
			     (struct netdev_visit){.netdev = visit, .context = context});
}

static int read_address(const struct nlmsghdr *message, void *context)
{
	const struct ifaddrmsg *fixed = mnl_nlmsg_get_payload(message);
	struct netlink_attributes attributes = netlink_parse(message, sizeof(*fixed));
	const struct netdev_visit *visit = context;
	const struct nlattr *times = attributes.of[IFA_CACHEINFO];
	struct netdev_address address = {.ifindex = fixed->ifa_index};

	/* A kernel without IPv6 answers with every family that it has. */
	if ((fixed->ifa_family != AF_INET && fixed->ifa_family != AF_INET6) ||
	    fixed->ifa_flags & IFA_F_DADFAILED)
		return MNL_CB_OK;
	address.gid = netlink_address(fixed->ifa_family,
				      attributes.of[IFA_LOCAL] ?: attributes.of[IFA_ADDRESS]);
	if (times)
		address.created =
			((const struct ifa_cacheinfo *)mnl_attr_get_payload(times))->cstamp;
	visit->address(&address, visit->context);
	return MNL_CB_OK;
}

int netdev_each_address(int family,
			void (*visit)(const struct netdev_address *address, void *context),
			void *context)
{
	struct ifaddrmsg fixed = {.ifa_family = family};
	struct netlink_request request;

	netlink_begin(&request, RTM_GETADDR, NLM_F_DUMP, &fixed, sizeof(fixed));
	return netlink_ask(&request, read_address,
			   &(struct netdev_visit){.address = visit, .context = context});
}

static int read_qdisc(const struct nlmsghdr *message, void *context)
{
	const struct tcmsg *qdisc = mnl_nlmsg_get_payload(message);
	struct netlink_attributes attributes = netlink_parse(message, sizeof(*qdisc));
	const struct class_search *search = context;
	const struct tc_mqprio_qopt *options;

	if (qdisc->tcm_ifindex != (int)search->ifindex ||
	    !is_kind(attributes.of[TCA_KIND], "mqprio") || !attributes.of[TCA_OPTIONS])
		return MNL_CB_OK;
	options = mnl_attr_get_payload(attributes.of[TCA_OPTIONS]);
	search->map->given = options->num_tc;
	memcpy(search->map->sl, options->prio_tc_map, PRIORITIES);
	return MNL_CB_OK;
}

int netdev_traffic_classes(unsigned int ifindex, struct priority_map *map)
{
	struct tcmsg qdisc = {0};
	struct netlink_request request;

	*map = (struct priority_map){0};
	netlink_begin(&request, RTM_GETQDISC, NLM_F_DUMP, &qdisc, sizeof(qdisc));
	return netlink_ask(&request, read_qdisc, &(struct class_search){ifindex, map});
}
