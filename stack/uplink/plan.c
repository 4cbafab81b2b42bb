/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/plan.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "stack/base/log.h"
#include "stack/net/address.h"
#include "stack/net/route.h"
#include "stack/net/text.h"
#include "stack/uplink/capability.h"
#include "stack/uplink/pci.h"

#define VLAN_ID_MAX 4094
/* The least that IPv6 allows, and which carries a RoCE MTU of 1024. */
#define IPV6_MTU_MIN 1280
#define LINK_MTU_LIMIT 65535
#define SOCKET_BUFFER_MIN (64U << 10)
#define SOCKET_BUFFER_DEFAULT (8U << 20)
#define SOCKET_BUFFER_MAX (1U << 30)

#define wrong(...) (log_error(__VA_ARGS__), -EINVAL)

static void note_vlan(const struct netdev *netdev, void *ifindex)
{
	if (netdev->parent == *(unsigned int *)ifindex)
		*(unsigned int *)ifindex = 0;
}

/* A socket can give a VLAN tag only the priorities that the interface's own map leads to. */
static bool asks_for_raw_frames(const struct plan *plan)
{
	const struct settings *settings = plan->settings;
	unsigned int without_vlans = plan->iface.ifindex;

	if (settings->priority_map || settings->dscp_map)
		netdev_each(note_vlan, &without_vlans);
	return settings->eal || !without_vlans;
}

static int choose_driver(struct plan *plan)
{
	const struct settings *settings = plan->settings;

	plan->may_be_raw = settings->driver == IFACE_DRIVER_ANY && plan->iface.ethernet &&
			   capability_is_held(CAP_NET_ADMIN) && capability_is_held(CAP_NET_RAW);
	plan->udp = settings->driver == IFACE_DRIVER_UDP ||
		    (settings->driver == IFACE_DRIVER_ANY &&
		     !(plan->may_be_raw && asks_for_raw_frames(plan)));
	if (!plan->udp && !plan->iface.ethernet)
		return wrong(
			"--iface %s is not an Ethernet interface: drop --driver, or choose one "
			"that is",
			plan->device);
	plan->socket_buffer_bytes = SOCKET_BUFFER_DEFAULT;
	if (settings->socket_buffer && (!text_to_number(settings->socket_buffer, SOCKET_BUFFER_MAX,
							&plan->socket_buffer_bytes) ||
					plan->socket_buffer_bytes < SOCKET_BUFFER_MIN))
		return wrong("--socket-buffer '%s' is wrong: give a number of bytes from %u to %u",
			     settings->socket_buffer, SOCKET_BUFFER_MIN, SOCKET_BUFFER_MAX);
	return 0;
}

static int read_iface(struct plan *plan, const char *name)
{
	struct netdev *iface = &plan->iface;
	int error = netdev_get(iface, name, 0);

	if (error == -ENODEV && !strcmp(name, "auto")) {
		unsigned int ifindex = route_default_interface();

		if (!ifindex)
			return wrong("--iface auto: this host has no default route; name an "
				     "interface, which `ip address` lists");
		error = netdev_get(iface, NULL, ifindex);
	}
	/* A VLAN's frames pass through its parent, whose GID table has the VLAN's addresses too. */
	if (!error && iface->parent)
		error = netdev_get(iface, NULL, iface->parent);
	if (error) {
		log_error(
			"--iface %s: %s in this network namespace; `ip link` lists the interfaces",
			name, error == -ENODEV ? "no such interface" : strerror(-error));
		return error;
	}
	if (iface->loopback)
		return wrong("--iface %s reaches no other host: choose one that does, or drop "
			     "--iface to stay on this host",
			     name);
	if (!mtu_from_link(iface->mtu))
		return wrong(
			"the MTU of %s, %u, carries no RoCE packet: raise it with `ip link set "
			"%s mtu 1500`",
			iface->name, iface->mtu, iface->name);
	snprintf(plan->device, sizeof(plan->device), "%s", iface->name);
	return choose_driver(plan);
}

static bool is_unicast(const union ibv_gid *address)
{
	return !gid_is_any(address) && !gid_is_multicast(address) && !gid_is_loopback(address);
}

static int read_addresses(struct plan *plan, const char *list)
{
	char item[TEXT_ITEM_MAX];

	while (text_next_item(&list, item)) {
		struct prefix prefix;
		char *slash = strchr(item, '/');

		if (slash)
			*slash = '\0';
		if (!slash || !gid_parse(&prefix.address, item) || !is_unicast(&prefix.address) ||
		    !text_to_number(slash + 1, 8 * gid_byte_count(&prefix.address), &prefix.length))
			return wrong("--ip '%s' is wrong: give a unicast address and its prefix "
				     "length, such as 192.0.2.1/24 or fd00::1/64",
				     plan->settings->ip);
		if (plan->address_count == PLAN_ADDRESSES_MAX)
			return wrong(
				"--ip takes at most %d addresses: add others with `ip address`",
				PLAN_ADDRESSES_MAX);
		if (!gid_is_ipv4(&prefix.address) && plan->link_mtu &&
		    plan->link_mtu < IPV6_MTU_MIN)
			return wrong("IPv6 needs an MTU of %d: raise --mtu", IPV6_MTU_MIN);
		plan->addresses[plan->address_count++] = prefix;
	}
	if (!plan->address_count)
		return wrong("a port of uroce's own needs an address: add --ip, such as --ip "
			     "192.0.2.1/24");
	return 0;
}

static int read_gateways(struct plan *plan, const char *list)
{
	char item[TEXT_ITEM_MAX];
	union ibv_gid gateway;

	while (text_next_item(&list, item)) {
		if (!gid_parse(&gateway, item) || !is_unicast(&gateway))
			return wrong(
				"--gateway '%s' is wrong: give the router's address alone, such "
				"as 192.0.2.254",
				item);
		for (unsigned int i = 0; i < plan->gateway_count; i++)
			if (gid_family(&plan->gateways[i]) == gid_family(&gateway))
				return wrong("--gateway takes one router for each IP version: add "
					     "other routes with `ip route`");
		plan->gateways[plan->gateway_count++] = gateway;
	}
	return 0;
}

static int read_switch(enum ethdev_switch *value, const char *option, const char *text)
{
	if (!text)
		*value = ETHDEV_UNSET;
	else if (!strcasecmp(text, "on") || !strcmp(text, "1"))
		*value = ETHDEV_ON;
	else if (!strcasecmp(text, "off") || !strcmp(text, "0"))
		*value = ETHDEV_OFF;
	else
		return wrong("--%s '%s' is wrong: choose on or off", option, text);
	return 0;
}

static int read_lossless(struct plan *plan, const char *pfc)
{
	char item[TEXT_ITEM_MAX];
	unsigned int priority;

	while (text_next_item(&pfc, item)) {
		if (!text_to_number(item, PRIORITIES - 1, &priority))
			return wrong(
				"--pfc '%s' is wrong: list priorities from 0 to 7, such as 3,4",
				plan->settings->pfc);
		plan->lossless_priorities |= 1U << priority;
	}
	if (plan->pause == ETHDEV_ON && plan->lossless_priorities)
		return wrong("a link has either --pause on or --pfc: drop one of them");
	return 0;
}

static int read_owned(struct plan *plan, const struct settings *settings)
{
	if (settings->vlan &&
	    (!text_to_number(settings->vlan, VLAN_ID_MAX, &plan->vlan) || !plan->vlan))
		return wrong("--vlan '%s' is wrong: give an ID from 1 to %d", settings->vlan,
			     VLAN_ID_MAX);
	if (settings->mtu && (!text_to_number(settings->mtu, LINK_MTU_LIMIT, &plan->link_mtu) ||
			      !mtu_from_link(plan->link_mtu)))
		return wrong(
			"--mtu '%s' carries no RoCE packet: give the link's MTU in bytes, such "
			"as 1500 or 9000",
			settings->mtu);
	/* RoCE has no use for more, and TCP settles on the lower of the two ends' MTUs. */
	plan->link_mtu = MIN(plan->link_mtu, ETHDEV_MTU_MAX);
	return read_addresses(plan, settings->ip) ?: read_gateways(plan, settings->gateway)
	       ?: read_switch(&plan->zero_copy, "zero-copy", settings->zero_copy) ?: read_switch(&plan->pause, "pause", settings->pause) ?: read_lossless(plan, settings->pfc);
}

static int refuse_owned_options(const struct settings *settings)
{
	const struct {
		const char *value;
		const char *name;
		const char *tool;
	} options[] = {
		{settings->ip, "ip", "ip address"},
		{settings->gateway, "gateway", "ip route"},
		{settings->vlan, "vlan", "ip link"},
		{settings->mtu, "mtu", "ip link"},
		{settings->pause, "pause", "ethtool -A"},
		{settings->pfc, "pfc", "dcb pfc"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (options[i].value)
			return wrong(
				"--%s goes with --pci or --vdev: for a kernel interface, use `%s`",
				options[i].name, options[i].tool);
	if (settings->zero_copy)
		return wrong("--zero-copy goes with --pci or --vdev: drop it");
	return 0;
}

int plan_read(struct plan *plan, const struct settings *settings)
{
	int error = qos_configure(settings->dscp_map, settings->priority_map);

	*plan = (struct plan){.settings = settings};
	if (error)
		return error;
	if (settings->pci) {
		plan->choice = PORT_PCI;
		error = pci_normalise(plan->device, sizeof(plan->device), settings->pci);
		plan->isolated =
			!error && !settings->ip && pci_find_interface(plan->device, &plan->iface);
		return error
			       ?: plan->isolated ? refuse_owned_options(settings)
						 : read_owned(plan, settings);
	}
	if (settings->vdev) {
		plan->choice = PORT_VDEV;
		if (snprintf(plan->device, sizeof(plan->device), "%s", settings->vdev) >=
		    (int)sizeof(plan->device))
			return wrong("--vdev is too long: give fewer arguments");
		return read_owned(plan, settings);
	}
	error = refuse_owned_options(settings);
	if (error || !settings->iface)
		return error;
	plan->choice = PORT_SHARED;
	return read_iface(plan, settings->iface);
}
