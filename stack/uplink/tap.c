/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/tap.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/ip.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/base/reactor.h"
#include "stack/net/netlink.h"

#define MACS_LENGTH (2 * (size_t)ETH_ALEN)
#define VLAN_TAG_LENGTH 4
#define FORWARD_BATCH 32
/* Far behind any default route of the host's own, which must not be displaced. */
#define GATEWAY_METRIC 100000
#define QUIET_NS (20 * MILLISECOND)
#define DRAIN_NS (200 * MILLISECOND)

static void forward(struct watch *watch);

static struct watch tap = {.fd = -1, .ready = forward};
static struct engine *sender;
static uint16_t vlan;
static _Atomic uint64_t last_sent_ns;

static int set_link(int ifindex, const struct ethdev_port *port)
{
	struct ifinfomsg link = {.ifi_index = ifindex};
	struct netlink_request request;
	struct nlmsghdr *message = netlink_begin(&request, RTM_SETLINK, 0, &link, sizeof(link));
	struct nlattr *families;
	struct nlattr *ipv4;
	struct nlattr *options;

	mnl_attr_put(message, IFLA_ADDRESS, ETH_ALEN, port->mac);
	mnl_attr_put_u32(message, IFLA_MTU, port->link_mtu);
	families = mnl_attr_nest_start(message, IFLA_AF_SPEC);
	ipv4 = mnl_attr_nest_start(message, AF_INET);
	options = mnl_attr_nest_start(message, IFLA_INET_CONF);
	/* It answers for its own addresses alone, even when its peer is on this host. */
	mnl_attr_put_u32(message, IPV4_DEVCONF_ARP_IGNORE, 1);
	mnl_attr_put_u32(message, IPV4_DEVCONF_ACCEPT_LOCAL, 1);
	mnl_attr_put_u32(message, IPV4_DEVCONF_RP_FILTER, 2);
	/* A virtual port has a new MAC each time, which its neighbours should hear of. */
	mnl_attr_put_u32(message, IPV4_DEVCONF_ARP_NOTIFY, 1);
	mnl_attr_nest_end(message, options);
	mnl_attr_nest_end(message, ipv4);
	mnl_attr_nest_end(message, families);
	return netlink_ask(&request, NULL, NULL);
}

static int bring_up(int ifindex)
{
	struct ifinfomsg link = {.ifi_index = ifindex, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
	struct netlink_request request;

	netlink_begin(&request, RTM_SETLINK, 0, &link, sizeof(link));
	return netlink_ask(&request, NULL, NULL);
}

/* With duplicate detection, an IPv6 address would be of no use for its first seconds. */
static int add_address(int ifindex, const struct prefix *prefix)
{
	struct ifaddrmsg address = {.ifa_family = gid_family(&prefix->address),
				    .ifa_prefixlen = prefix->length,
				    .ifa_flags = gid_is_ipv4(&prefix->address) ? 0 : IFA_F_NODAD,
				    .ifa_index = ifindex};
	struct netlink_request request;

	netlink_put_address(netlink_begin(&request, RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE,
					  &address, sizeof(address)),
			    IFA_LOCAL, &prefix->address);
	return netlink_ask(&request, NULL, NULL);
}

static int add_gateway(int ifindex, const union ibv_gid *gateway)
{
	struct rtmsg route = {.rtm_family = gid_family(gateway),
			      .rtm_table = RT_TABLE_MAIN,
			      .rtm_protocol = RTPROT_STATIC,
			      .rtm_type = RTN_UNICAST};
	struct netlink_request request;
	struct nlmsghdr *message =
		netlink_begin(&request, RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof(route));

	netlink_put_address(message, RTA_GATEWAY, gateway);
	mnl_attr_put_u32(message, RTA_OIF, ifindex);
	mnl_attr_put_u32(message, RTA_PRIORITY, GATEWAY_METRIC + ifindex);
	return netlink_ask(&request, NULL, NULL);
}

static int configure(int ifindex, const struct plan *plan, const struct ethdev_port *port)
{
	int error = set_link(ifindex, port);

	if (!error) {
		/* This fails where IPv6 is off, and nothing then needs it. */
		add_address(ifindex, &(struct prefix){gid_from_mac(port->mac), 64});
		error = bring_up(ifindex);
	}
	if (error)
		log_error("cannot set up the port's tap (%s): check --mtu", strerror(-error));
	for (unsigned int i = 0; !error && i < plan->address_count; i++) {
		error = add_address(ifindex, &plan->addresses[i]);
		if (error)
			log_error(
				"the kernel refused --ip %s (%s): check that its IP version is on",
				gid_text(&plan->addresses[i].address).text, strerror(-error));
	}
	for (unsigned int i = 0; !error && i < plan->gateway_count; i++) {
		error = add_gateway(ifindex, &plan->gateways[i]);
		if (error)
			log_error(
				"the kernel refused --gateway %s (%s): it must be in the subnet of "
				"an --ip",
				gid_text(&plan->gateways[i]).text, strerror(-error));
	}
	return error;
}

int tap_create(const struct plan *plan, const struct ethdev_port *port)
{
	struct ifreq request = {.ifr_name = "uroce%d", .ifr_flags = IFF_TAP | IFF_NO_PI};
	int fd = descriptor_keep(open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC));
	int error = fd < 0 ? fd : 0;
	int ifindex;

	if (!error && ioctl(fd, TUNSETIFF, &request))
		error = -errno;
	if (error)
		log_error(
			"cannot make the port's tap with /dev/net/tun (%s): run `modprobe tun`, or "
			"give the container that device",
			strerror(-error));
	ifindex = (int)if_nametoindex(request.ifr_name);
	if (!error)
		error = configure(ifindex, plan, port);
	if (error) {
		descriptor_close(fd);
		return error;
	}
	tap.fd = fd;
	vlan = plan->vlan;
	return ifindex;
}

static void forward(struct watch *watch)
{
	uint8_t frame[FRAME_MAX];
	const uint16_t tag[] = {htobe16(ETH_P_8021Q), htobe16(vlan)};
	size_t tag_length = vlan ? sizeof(tag) : 0;
	struct iovec parts[] = {
		{frame, MACS_LENGTH},
		{frame + MACS_LENGTH + tag_length, sizeof(frame) - MACS_LENGTH - tag_length},
	};

	memcpy(frame + MACS_LENGTH, tag, tag_length);
	for (int i = 0; i < FORWARD_BATCH; i++) {
		ssize_t length = readv(watch->fd, parts, ARRAY_SIZE(parts));

		if (length < 0 && errno == EBADFD) /* someone has deleted the interface */
			reactor_unwatch(watch);
		if (length < 0)
			break;
		last_sent_ns = clock_now_ns();
		/* A frame that fills the buffer was cut short. */
		if (length + tag_length >= sizeof(frame) ||
		    engine_send_frame(sender, frame, length + tag_length))
			count_shared(COUNTER_KERNEL_DROPS, 1);
		else
			count_shared(COUNTER_KERNEL_TX, 1);
	}
}

int tap_connect(struct engine *engine)
{
	sender = engine;
	return reactor_watch(&tap);
}

bool tap_deliver(const uint8_t *frame, uint32_t length)
{
	bool tagged = (frame[MACS_LENGTH] << 8 | frame[MACS_LENGTH + 1]) == ETH_P_8021Q;
	size_t rest = MACS_LENGTH + (tagged ? VLAN_TAG_LENGTH : 0);
	struct iovec parts[] = {{(void *)frame, MACS_LENGTH},
				{(void *)(frame + rest), length - rest}};

	return writev(tap.fd, parts, ARRAY_SIZE(parts)) > 0;
}

void tap_set_carrier(bool up)
{
	ioctl(tap.fd, TUNSETCARRIER, &(int){up});
}

void tap_drain(void)
{
	uint64_t start_ns = clock_now_ns();
	uint64_t now_ns = start_ns;
	struct pollfd waiting = {.fd = tap.fd, .events = POLLIN};

	while (now_ns < start_ns + DRAIN_NS &&
	       (poll(&waiting, 1, 0) > 0 || now_ns < MAX(last_sent_ns, start_ns) + QUIET_NS)) {
		usleep(1000);
		now_ns = clock_now_ns();
	}
}
