/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/route.h"

#include <errno.h>

#include "stack/base/clock.h"
#include "stack/base/log.h"
#include "stack/net/netlink.h"

struct route_reply {
	unsigned char type;
	union ibv_gid source;
	union ibv_gid gateway;
};

static int read_answer(const struct nlmsghdr *message, void *context)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(message);
	struct netlink_attributes attributes = netlink_parse(message, sizeof(*route));
	struct route_reply *answer = context;

	answer->type = route->rtm_type;
	answer->source = netlink_address(route->rtm_family, attributes.of[RTA_PREFSRC]);
	answer->gateway = netlink_address(route->rtm_family, attributes.of[RTA_GATEWAY]);
	if (attributes.of[RTA_VIA]) { /* an IPv6 gateway for an IPv4 route */
		const struct rtvia *via = mnl_attr_get_payload(attributes.of[RTA_VIA]);

		answer->gateway = gid_from_bytes(via->rtvia_family, via->rtvia_addr);
	}
	return MNL_CB_OK;
}

static int ask(const union ibv_gid *source, unsigned int ifindex, const union ibv_gid *destination,
	       unsigned int flags, struct route_reply *answer)
{
	unsigned char bits = 8 * gid_byte_count(destination);
	struct rtmsg route = {.rtm_family = gid_family(destination),
			      .rtm_dst_len = bits,
			      .rtm_src_len = source ? bits : 0,
			      .rtm_flags = flags};
	struct netlink_request request;
	struct nlmsghdr *message = netlink_begin(&request, RTM_GETROUTE, 0, &route, sizeof(route));

	*answer = (struct route_reply){0};
	netlink_put_address(message, RTA_DST, destination);
	if (source)
		netlink_put_address(message, RTA_SRC, source);
	if (ifindex)
		mnl_attr_put_u32(message, RTA_OIF, ifindex);
	return netlink_ask(&request, read_answer, answer);
}

/* Given an interface and no route, the kernel guesses "on the link" unless asked for a match. */
static bool leads_out(const union ibv_gid *source, unsigned int ifindex,
		      const union ibv_gid *destination, struct route_reply *answer)
{
	return !ask(source, ifindex, destination, RTM_F_FIB_MATCH, answer) &&
	       !ask(source, ifindex, destination, 0, answer) && answer->type == RTN_UNICAST;
}

int route_next_hop(const struct gid_entry *source, const union ibv_gid *destination,
		   union ibv_gid *next_hop)
{
	/* The source picks among policy rules. IPv6 then takes the interface as a mere hint. */
	const union ibv_gid *from = gid_is_link_local(&source->gid) ? NULL : &source->gid;
	struct route_reply answer = {0};

	if (!gid_is_link_local(destination) &&
	    !leads_out(from, source->ifindex, destination, &answer) &&
	    !leads_out(NULL, source->ifindex, destination, &answer))
		return -ENETUNREACH;
	*next_hop = gid_is_any(&answer.gateway) ? *destination : answer.gateway;
	return 0;
}

struct default_route {
	unsigned int ifindex;
	uint32_t metric;
};

static int note_default(const struct nlmsghdr *message, void *context)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(message);
	struct netlink_attributes attributes = netlink_parse(message, sizeof(*route));
	const struct nlattr *hops = attributes.of[RTA_MULTIPATH];
	uint32_t metric = netlink_u32(attributes.of[RTA_PRIORITY]);
	struct default_route *best = context;

	if (route->rtm_dst_len || route->rtm_table != RT_TABLE_MAIN ||
	    route->rtm_type != RTN_UNICAST || (best->ifindex && best->metric <= metric))
		return MNL_CB_OK;
	best->metric = metric;
	best->ifindex = hops ? (unsigned int)((const struct rtnexthop *)mnl_attr_get_payload(hops))
					->rtnh_ifindex
			     : netlink_u32(attributes.of[RTA_OIF]);
	return MNL_CB_OK;
}

unsigned int route_default_interface(void)
{
	static const unsigned char families[] = {AF_INET, AF_INET6};
	struct default_route best = {0};

	for (size_t i = 0; i < ARRAY_SIZE(families) && !best.ifindex; i++) {
		struct rtmsg route = {.rtm_family = families[i]};
		struct netlink_request request;

		netlink_begin(&request, RTM_GETROUTE, NLM_F_DUMP, &route, sizeof(route));
		netlink_ask(&request, note_default, &best);
	}
	return best.ifindex;
}

/* Programs probe addresses in loops, so this is said once a second at most. */
int route_unreachable(const union ibv_gid *destination)
{
	static _Atomic uint64_t quiet_until_ns;
	uint64_t now_ns = clock_now_ns();
	enum log_level level = now_ns < quiet_until_ns ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR;
	struct port_info port;

	if (level == LOG_LEVEL_ERROR)
		quiet_until_ns = now_ns + SECOND;
	port_query(&port);
	if (port.has_uplink)
		log_write(level,
			  "no route leads to %s through %s: check the address, or add a route "
			  "(ip route add, or --gateway for a port of uroce's own)",
			  gid_text(destination).text, port.netdev);
	else
		log_write(level,
			  "%s is not an address of this host, and the default link reaches no "
			  "other: run with --iface NAME, --pci or --vdev",
			  gid_text(destination).text);
	return -ENETUNREACH;
}

static bool same_kind(const union ibv_gid *a, const union ibv_gid *b)
{
	return gid_is_ipv4(a) == gid_is_ipv4(b) && gid_is_link_local(a) == gid_is_link_local(b);
}

/* Our first address like `model`, on `ifindex` unless that is 0. Returns its index, or -1. */
static int first_like(const union ibv_gid *model, unsigned int ifindex)
{
	struct gid_entry entry;

	for (int i = 0; i < GID_TABLE_LENGTH; i++)
		if (!port_gid(i, &entry) && same_kind(&entry.gid, model) &&
		    (!ifindex || entry.ifindex == ifindex))
			return i;
	return -1;
}

static int choose_source(const union ibv_gid *destination, unsigned int scope)
{
	struct gid_entry entry;
	struct route_reply answer;

	if (gid_is_link_local(destination))
		return first_like(destination, scope);
	if (leads_out(NULL, 0, destination, &answer) && port_gid_index(&answer.source) >= 0)
		return port_gid_index(&answer.source);
	/* The kernel prefers another interface, but one of ours may lead there too. */
	for (int i = 0; i < GID_TABLE_LENGTH; i++)
		if (!port_gid(i, &entry) && same_kind(&entry.gid, destination) &&
		    leads_out(NULL, entry.ifindex, destination, &answer))
			return port_gid_index(&answer.source) >= 0 ? port_gid_index(&answer.source)
								   : i;
	return -1;
}

/* As in Linux, an address of the port stands in for loopback, which may not be in the table. */
static int stand_in(const union ibv_gid *address)
{
	int index = port_gid_index(address);

	if (index < 0)
		index = first_like(address, 0);
	if (index < 0 && gid_is_multicast(address) && !gid_is_ipv4(address))
		index = first_like(&(union ibv_gid){.raw = {0xfe, 0x80}}, 0);
	return MAX(index, 0);
}

int route_find(struct route *route, const union ibv_gid *source, const union ibv_gid *destination,
	       unsigned int scope)
{
	bool to_self = gid_is_any(destination) || gid_is_loopback(destination);
	bool multicast = gid_is_multicast(destination);
	struct gid_entry entry;
	struct port_info port;
	int index;

	port_query(&port);
	route->local = to_self || port_owns(destination) || (multicast && !port.has_uplink);
	if (source && !gid_is_any(source) && !port_owns(source))
		return refuse(EADDRNOTAVAIL, "%s is not in the GID table", gid_text(source).text);
	if (!route->local && (!port.has_uplink || (source && gid_is_loopback(source))))
		return route_unreachable(destination);
	if (source && !gid_is_any(source))
		index = stand_in(source);
	else if (route->local || multicast)
		index = stand_in(destination);
	else
		index = choose_source(destination, scope);
	if (index < 0 || port_gid(index, &entry))
		return route_unreachable(destination);
	route->gid_index = index;
	route->source = entry.gid;
	route->destination = to_self ? entry.gid : *destination;
	return 0;
}
