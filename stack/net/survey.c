/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/survey.h"

#include <errno.h>
#include <string.h>

#include "stack/net/address.h"
#include "stack/net/netdev.h"

struct survey_walk {
	struct survey *survey;
	struct netdev base;
	bool kernel_has_first;
	struct priority_map classes;
	struct gid_entry model; /* all but the GID of the entries being added */
	unsigned int vlans[GID_TABLE_LENGTH];
	unsigned int vlan_count;
};

static void add(struct survey *survey, const struct gid_entry *model, const union ibv_gid *address,
		uint32_t created)
{
	struct gid_entry *entry = survey->gids;

	for (; entry < survey->gids + survey->gid_count; entry++)
		if (gid_equal(&entry->gid, address) && entry->ifindex == model->ifindex)
			return;
	if (survey->gid_count == GID_TABLE_LENGTH)
		return;
	*entry = *model;
	entry->gid = *address;
	entry->created = created;
	survey->gid_count++;
}

static void add_host_address(const struct netdev_address *address, void *survey)
{
	add(survey, &(struct gid_entry){.ifindex = address->ifindex}, &address->gid,
	    address->created);
}

/* An interface that has gone meanwhile is left unnamed, until the survey that its end causes. */
static void name_interfaces(struct survey *survey)
{
	struct netdev netdev = {0};

	for (unsigned int i = 0; i < survey->gid_count; i++) {
		if (netdev.ifindex != survey->gids[i].ifindex)
			netdev_get(&netdev, NULL, survey->gids[i].ifindex);
		memcpy(survey->gids[i].netdev, netdev.name, IF_NAMESIZE);
	}
}

/* Loopback comes first, so that index 0 is the same in every process, and always there. */
static int survey_host(struct survey *survey)
{
	static const struct gid_entry loopback = {.ifindex = LOOPBACK_IFINDEX};
	union ibv_gid ipv4 = gid_from_ipv4(htobe32(INADDR_LOOPBACK));
	union ibv_gid ipv6 = gid_from_bytes(AF_INET6, &in6addr_loopback);
	int error;

	survey->port = (struct port_info){.up = true,
					  .active_mtu = IBV_MTU_4096,
					  .numa_node = -1,
					  .mac = {0x02, 0, 0, 0, 0, 0x01},
					  .netdev = "lo"};
	add(survey, &loopback, &ipv4, 0);
	error = netdev_each_address(AF_INET, add_host_address, survey);
	add(survey, &loopback, &ipv6, 0);
	if (!error)
		error = netdev_each_address(AF_INET6, add_host_address, survey);
	name_interfaces(survey);
	return error;
}

static void add_port_address(const struct netdev_address *address, void *context)
{
	struct survey_walk *walk = context;

	if (address->ifindex != walk->model.ifindex)
		return;
	walk->kernel_has_first |= gid_equal(&address->gid, &walk->survey->gids[0].gid);
	add(walk->survey, &walk->model, &address->gid, address->created);
}

/* Linux's order: the link-local address that the MAC implies, then IPv4, then IPv6. */
static int add_interface(struct survey_walk *walk, const struct netdev *netdev, uint16_t vlan)
{
	union ibv_gid link_local = gid_from_mac(netdev->mac);

	walk->model = (struct gid_entry){
		.ifindex = netdev->ifindex,
		.vlan = vlan,
		.priorities = walk->classes.given ? walk->classes : netdev->egress,
		.egress = netdev->egress,
	};
	memcpy(walk->model.netdev, netdev->name, IF_NAMESIZE);
	if (netdev == &walk->base)
		add(walk->survey, &walk->model, &link_local, 0);
	return netdev_each_address(AF_INET, add_port_address, walk)
		       ?: netdev_each_address(AF_INET6, add_port_address, walk);
}

static void note_vlan(const struct netdev *netdev, void *context)
{
	struct survey_walk *walk = context;

	if (netdev->parent == walk->base.ifindex && walk->vlan_count < ARRAY_SIZE(walk->vlans))
		walk->vlans[walk->vlan_count++] = netdev->ifindex;
}

static int add_vlans(struct survey_walk *walk)
{
	int error = netdev_each(note_vlan, walk);
	struct netdev netdev;

	for (unsigned int i = 0; !error && i < walk->vlan_count; i++)
		if (!netdev_get(&netdev, NULL, walk->vlans[i]))
			error = add_interface(walk, &netdev, netdev.vlan);
	return error;
}

/*
 * Programs take index 0 unless told otherwise, and the kernel may not have the address that the MAC
 * implies. Its own link-local address then stands in, or failing that its first.
 */
static void make_first_usable(struct survey *survey)
{
	struct gid_entry *first = survey->gids;
	struct gid_entry *end = first + survey->gid_count;
	struct gid_entry *other = first + 1;

	while (other < end && !(gid_is_link_local(&other->gid) && other->ifindex == first->ifindex))
		other++;
	if (other < end) {
		first->gid = other->gid;
		memmove(other, other + 1, (end - other - 1) * sizeof(*other));
		survey->gid_count--;
	} else if (survey->gid_count > 1) {
		*first = first[1];
		first->created = 0;
	}
}

static int survey_port(struct survey *survey, const struct attachment *attachment)
{
	struct survey_walk walk = {.survey = survey};
	int error = netdev_get(&walk.base, NULL, attachment->ifindex);
	enum ibv_mtu mtu = mtu_from_link(MIN(walk.base.mtu, attachment->link_mtu));

	port_query(&survey->port);
	survey->port.has_uplink = true;
	survey->port.up = attachment->held && walk.base.running && mtu;
	if (error)
		return error == -ENODEV ? 0 : error;
	survey->port.active_mtu = mtu ?: IBV_MTU_256;
	survey->has_neighbours = walk.base.has_neighbours;
	survey->port.wire_ifindex = walk.base.wire;
	survey->port.speed_mbps = attachment->speed_mbps;
	survey->port.numa_node = attachment->numa_node;
	memcpy(survey->port.mac, walk.base.mac, ETH_ALEN);
	memcpy(survey->port.netdev, walk.base.name, IF_NAMESIZE);
	error = netdev_traffic_classes(walk.base.ifindex, &walk.classes);
	if (!error)
		error = add_interface(&walk, &walk.base, attachment->vlan);
	if (!error && !attachment->vlan)
		error = add_vlans(&walk);
	if (!error && attachment->by_kernel && !walk.kernel_has_first)
		make_first_usable(survey);
	return error;
}

int survey_take(struct survey *survey, const struct attachment *attachment)
{
	int error;

	/* EINTR says that a list changed while it was read. */
	do {
		survey->gid_count = 0;
		error = attachment->ifindex ? survey_port(survey, attachment) : survey_host(survey);
	} while (error == -EINTR);
	return error;
}
