/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/udp/sources.h"

#include <linux/filter.h>
#include <netinet/udp.h>

#include "stack/base/descriptor.h"
#include "stack/base/log.h"

#define SEND_BUFFER_BYTES (1U << 20)
/* From <linux/in6.h>, which clashes with <netinet/in.h>. */
#define IPV6_FLOWINFO_SEND 33
#define FIRST_DYNAMIC_PORT 0xc000
#define VLAN_ID_MASK 0xfff
#define VLAN_PRIORITY_SHIFT 13

static int make_socket(void)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog program = {1, &drop};
	int fd = udp_socket();
	int error = fd < 0 ? fd : udp_set(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);

	if (error) {
		descriptor_close(fd);
		return error;
	}
	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
	udp_set_buffer(fd, SO_SNDBUF, SO_SNDBUFFORCE, SEND_BUFFER_BYTES);
	udp_set(fd, IPPROTO_IP, IP_RECVERR, true);
	udp_set(fd, IPPROTO_IPV6, IPV6_RECVERR, true);
	udp_set(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
	udp_set(fd, IPPROTO_IPV6, IPV6_FLOWINFO_SEND, true);
	/* This host's members of a group are reached over the rings. */
	udp_set(fd, IPPROTO_IP, IP_MULTICAST_LOOP, false);
	udp_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_LOOP, false);
	return fd;
}

/*
 * Another process may have the port, as when its own path has the same flow label. If none is free,
 * the first send tries again by itself, and fails. A guest may ask for any port, even a server's.
 */
static void bind_near(struct source *source, uint16_t port)
{
	if (port < FIRST_DYNAMIC_PORT || udp_bind(source->fd, &port)) {
		port = 0;
		udp_bind(source->fd, &port);
	}
	source->port = port;
}

int sources_open(struct sources *sources, unsigned int count)
{
	int fd = 0;

	while (sources->count < MIN(count, UDP_SOURCE_PORTS_MAX) && (fd = make_socket()) >= 0)
		sources->each[sources->count++].fd = fd;
	if (!sources->count)
		return fd;
	sources->segments = !udp_set(sources->each[0].fd, IPPROTO_UDP, UDP_SEGMENT, 0);
	return 0;
}

void sources_close(struct sources *sources)
{
	while (sources->count)
		descriptor_close(sources->each[--sources->count].fd);
}

struct source *sources_choose(struct sources *sources, uint16_t wanted_port)
{
	struct source *source = sources->each;

	for (; source < sources->each + sources->bound; source++)
		if (source->wanted_port == wanted_port)
			return source;
	if (sources->bound && sources->bound == sources->count)
		return &sources->each[wanted_port % sources->bound];
	sources->bound++;
	source->wanted_port = wanted_port;
	bind_near(source, wanted_port);
	return source;
}

/*
 * The kernel takes a tag's priority bits from the socket's priority, by the interface's egress map.
 * The highest priority is for the privileged, so it is tried last.
 */
static void set_priority(int fd, const struct addressing *addressing, const struct gid_entry *entry)
{
	static atomic_bool explained;
	unsigned int wanted = addressing->vlan_tag >> VLAN_PRIORITY_SHIFT;
	uint8_t usual = qos_from_tos(addressing->traffic_class, &entry->priorities).priority;

	if ((!addressing->tagged || entry->egress.sl[usual] == wanted) &&
	    !udp_set(fd, SOL_SOCKET, SO_PRIORITY, usual))
		return;
	for (int priority = 0; addressing->tagged && priority < PRIORITIES; priority++)
		if (entry->egress.sl[priority] == wanted &&
		    !udp_set(fd, SOL_SOCKET, SO_PRIORITY, priority))
			return;
	if (addressing->tagged && !atomic_exchange(&explained, true))
		log_error(
			"SL %u cannot go into the VLAN tags of %s, since no socket priority maps to it: run `ip link set %s type vlan egress-qos-map %u:%u`, or use --driver af_packet",
			wanted, entry->netdev, entry->netdev, MIN(wanted, PRIORITIES - 2), wanted);
}

/* With this in each call too, the kernel would allocate memory for the call's options. */
static void set_hop_limit(struct source *source, uint8_t hop_limit)
{
	if (source->hop_limit == hop_limit)
		return;
	udp_set(source->fd, IPPROTO_IP, IP_TTL, hop_limit);
	udp_set(source->fd, IPPROTO_IP, IP_MULTICAST_TTL, hop_limit);
	udp_set(source->fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, hop_limit);
	udp_set(source->fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, hop_limit);
	source->hop_limit = hop_limit;
}

/* A TOS that came with the call would bring Linux's own priority for it, so it is an option. */
bool source_set_class(struct source *source, const struct addressing *addressing)
{
	uint64_t class = source_class(addressing);
	struct gid_entry entry;

	if (!udp_find_interface(0, addressing->vlan_tag & VLAN_ID_MASK, &entry))
		return false;
	if (gid_is_ipv4(&addressing->destination))
		udp_set(source->fd, IPPROTO_IP, IP_TOS, addressing->traffic_class);
	else
		udp_set(source->fd, IPPROTO_IPV6, IPV6_TCLASS, addressing->traffic_class);
	set_hop_limit(source, addressing->hop_limit);
	set_priority(source->fd, addressing, &entry);
	source->ifindex = entry.ifindex;
	source->class = class;
	return true;
}

bool source_ignore_path_mtu(struct source *source)
{
	if (source->ignores_path_mtu)
		return false;
	udp_set(source->fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
	udp_set(source->fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
	source->ignores_path_mtu = true;
	return true;
}

void source_renew(struct source *source)
{
	int fd = make_socket();

	if (fd < 0)
		return;
	descriptor_close(source->fd);
	*source =
		(struct source){.fd = fd, .wanted_port = source->wanted_port, .port = source->port};
	bind_near(source, source->port);
}
