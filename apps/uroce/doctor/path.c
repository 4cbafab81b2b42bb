/* SPDX-License-Identifier: BSD-3-Clause */
/* The way out, step by step: the port, the route, the next hop, and the MTU up to the peer. */
#include <errno.h>
#include <netdb.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "apps/uroce/doctor/checks.h"
#include "stack/base/clock.h"
#include "stack/net/address.h"
#include "stack/net/neighbour.h"
#include "stack/net/route.h"

#define NEIGHBOUR_WAIT_NS (4 * SECOND)
/* traceroute's, where nothing listens: so the peer answers "port unreachable". */
#define PROBE_PORT 33434
/* Linux gives one host such an answer a second, after the first few. */
#define PROBE_ROUND_MS 1100
#define PROBE_ROUNDS 3

static void advise_mtu(const struct patient *patient, const char *netdev, unsigned int link_mtu)
{
	if (patient->plan.choice == PORT_SHARED)
		remedy("sudo ip link set dev %s mtu %u", quoted(netdev).text, link_mtu);
	else
		remedy("give whoever holds the port --mtu %u", link_mtu);
}

void check_port(const struct patient *patient)
{
	struct gid_entry entry;
	struct port_info port;
	int addresses = 0;

	port_query(&port);
	for (unsigned int i = 0; i < GID_TABLE_LENGTH; i++)
		addresses += !port_gid(i, &entry) && !gid_is_link_local(&entry.gid);
	if (!port.has_uplink) {
		finding(VERDICT_OK, "port", "the default link, which reaches this host alone");
	} else if (!port.up) {
		finding(VERDICT_FAIL, "port", "%s has no link", port.netdev);
		remedy("check the cable, and: sudo ip link set dev %s up",
		       quoted(port.netdev).text);
	} else if (!addresses) {
		finding(VERDICT_NOTE, "port", "%s is up, with only a link-local address",
			port.netdev);
		remedy("sudo ip address add ADDRESS/PREFIX dev %s", quoted(port.netdev).text);
	} else {
		finding(VERDICT_OK, "port", "%s is up; addresses: %d", port.netdev, addresses);
	}
	if (port.active_mtu == IBV_MTU_4096) {
		finding(VERDICT_OK, "mtu", "RoCE packets carry 4096 B, the most that they can");
		return;
	}
	finding(VERDICT_NOTE, "mtu",
		"RoCE packets carry %u B; 4096 is faster, if the whole network allows",
		128U << port.active_mtu);
	advise_mtu(patient, port.netdev, ETHDEV_MTU_MAX);
}

static bool find_address(const char *peer, union ibv_gid *gid)
{
	struct addrinfo *found;
	int error = getaddrinfo(peer, NULL, NULL, &found);

	if (error) {
		finding(VERDICT_FAIL, "route", "cannot find \"%s\": %s", peer, gai_strerror(error));
		remedy("give its IP address");
		return false;
	}
	*gid = found->ai_family == AF_INET
		       ? gid_from_ipv4(((struct sockaddr_in *)found->ai_addr)->sin_addr.s_addr)
		       : gid_from_bytes(AF_INET6,
					&((struct sockaddr_in6 *)found->ai_addr)->sin6_addr);
	freeaddrinfo(found);
	return true;
}

static bool check_next_hop(const struct gid_entry *source, const union ibv_gid *peer)
{
	union ibv_gid hop = *peer;
	struct neighbour *neighbour;

	route_next_hop(source, peer, &hop);
	finding(VERDICT_OK, "route", "from %s on %s, next hop %s", gid_text(&source->gid).text,
		source->netdev, gid_text(&hop).text);
	if (neighbour_get(&neighbour, source, peer, NEIGHBOUR_WAIT_NS)) {
		finding(VERDICT_FAIL, "neighbour", "%s does not answer ARP or NDP",
			gid_text(&hop).text);
		remedy("check the address, the cable and the VLAN; a peer on --pci must be running");
		return false;
	}
	neighbour_put(neighbour);
	finding(VERDICT_OK, "neighbour", "%s answers", gid_text(&hop).text);
	return true;
}

/* One socket for each size, so that the error on it says which probe came through. */
static int open_probe(const struct gid_entry *source, const union ibv_gid *peer)
{
	struct sockaddr_in6 from = {.sin6_family = AF_INET6, .sin6_scope_id = source->ifindex};
	struct sockaddr_in6 to = from;
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	memcpy(&from.sin6_addr, &source->gid, sizeof(from.sin6_addr));
	memcpy(&to.sin6_addr, peer, sizeof(to.sin6_addr));
	to.sin6_port = htobe16(PROBE_PORT);
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){false}, sizeof(int));
	setsockopt(fd, IPPROTO_IP, IP_MTU_DISCOVER, &(int){IP_PMTUDISC_PROBE}, sizeof(int));
	setsockopt(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, &(int){IPV6_PMTUDISC_PROBE}, sizeof(int));
	if (fd < 0 || (!bind(fd, (struct sockaddr *)&from, sizeof(from)) &&
		       !connect(fd, (struct sockaddr *)&to, sizeof(to))))
		return fd;
	close(fd);
	return -1;
}

/* Sends the sizes above `best`, longest first. Returns the largest that has been answered. */
static enum ibv_mtu probe_round(struct pollfd *probes, enum ibv_mtu best, enum ibv_mtu active,
				bool ipv4)
{
	static const uint8_t filler[FRAME_MAX];
	size_t headers =
		(ipv4 ? sizeof(struct iphdr) : sizeof(struct ip6_hdr)) + sizeof(struct udphdr);
	uint64_t end_ns = clock_now_ns() + PROBE_ROUND_MS * MILLISECOND;

	for (enum ibv_mtu mtu = active; mtu > best; mtu--)
		send(probes[mtu].fd, filler, link_mtu_for(mtu) - headers, 0);
	while (best < active && clock_now_ns() < end_ns) {
		poll(probes, active + 1, PROBE_ROUND_MS / 10);
		for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= active; mtu++)
			if (recv(probes[mtu].fd, NULL, 0, 0) < 0 && errno == ECONNREFUSED)
				best = MAX(best, mtu);
	}
	return best;
}

static bool check_path_mtu(const struct gid_entry *source, const union ibv_gid *peer)
{
	struct pollfd probes[IBV_MTU_4096 + 1] = {{.fd = -1}};
	struct port_info port;
	enum ibv_mtu best = 0;

	port_query(&port);
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= port.active_mtu; mtu++)
		probes[mtu].fd = open_probe(source, peer);
	for (int round = 0; round < PROBE_ROUNDS && best < port.active_mtu; round++)
		best = probe_round(probes, best, port.active_mtu, gid_is_ipv4(peer));
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= port.active_mtu; mtu++)
		close(probes[mtu].fd);
	if (best == port.active_mtu) {
		finding(VERDICT_OK, "path mtu", "packets of %u B come through", 128U << best);
	} else if (!best) {
		finding(VERDICT_NOTE, "path mtu", "unknown: no ICMP comes back from UDP port %d",
			PROBE_PORT);
		remedy("ping -M do -s %u %s",
		       link_mtu_for(port.active_mtu) - (gid_is_ipv4(peer) ? 28 : 48),
		       gid_text(peer).text);
	} else {
		finding(VERDICT_FAIL, "path mtu",
			"packets of %u B are lost on the way; those of %u B come through",
			128U << port.active_mtu, 128U << best);
		remedy("raise the MTU of every hop to %u, or lower ours to %u",
		       link_mtu_for(port.active_mtu),
		       MAX(link_mtu_for(best), best == IBV_MTU_1024 ? ETH_DATA_LEN : 0));
	}
	return !findings_failed();
}

void check_path(const char *peer)
{
	struct gid_entry source;
	struct route route;
	union ibv_gid gid;

	if (!find_address(peer, &gid))
		return;
	if (route_find(&route, NULL, &gid, 0) || port_gid(route.gid_index, &source)) {
		finding(VERDICT_FAIL, "route", "nothing leads to %s", gid_text(&gid).text);
		remedy("give the port that does (--iface, --pci), or: sudo ip route add %s via ROUTER",
		       gid_text(&gid).text);
	} else if (route.local ||
		   (check_next_hop(&source, &gid) && check_path_mtu(&source, &gid))) {
		transfer_to_peer(&route.destination);
	}
}
