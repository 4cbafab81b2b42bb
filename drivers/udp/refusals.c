/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/udp/refusals.h"

#include <errno.h>
#include <linux/errqueue.h>
#include <netinet/ip_icmp.h>
#include <string.h>

#include "stack/base/clock.h"
#include "stack/base/log.h"
#include "stack/base/next.h"
#include "stack/net/address.h"

/* Retries would repeat a line many times over. */
#define QUIET_NS (60 * SECOND)
/* A peer that is still starting, or has just ended, has a closed port for a moment. */
#define CLOSED_FOR_NS (100 * MILLISECOND)
#define CLOSED_GAP_NS (5 * SECOND)
#define REPORTS_PER_READ 64
#define MAD_ATTRIBUTE_OFFSET (sizeof(struct bth) + sizeof(struct deth) + 16)
#define ATTRIBUTE_REQ 0x10

struct icmp_report {
	struct sock_extended_err error;
	union ibv_gid destination;
	ssize_t quoted_length;
	uint8_t quoted[MAD_ATTRIBUTE_OFFSET + 2];
};

static bool may_speak(struct refusals *refusals)
{
	uint64_t now_ns = clock_now_ns();

	if (now_ns < refusals->quiet_until_ns)
		return false;
	refusals->quiet_until_ns = now_ns + QUIET_NS;
	return true;
}

static void explain_mtu(struct refusals *refusals, const union ibv_gid *destination, uint32_t mtu)
{
	struct port_info port;

	if (!may_speak(refusals))
		return;
	port_query(&port);
	log_error(
		"the path to %s carries only %u bytes, too few for this connection's MTU: run `ip link set %s mtu %u` on both hosts, or have the program use a RoCE MTU of %u",
		gid_text(destination).text, mtu, port.netdev, mtu, 128U << mtu_from_link(mtu));
}

/* Goodbyes go on for a while to a peer that has ended, and are no cause for a line. */
static bool is_last_word(const struct icmp_report *report)
{
	const struct bth *bth = (const struct bth *)report->quoted;

	return report->quoted_length == sizeof(report->quoted) &&
	       (be32toh(bth->qpn) & QPN_MASK) == QPN_GSI &&
	       report->quoted[MAD_ATTRIBUTE_OFFSET + 1] != ATTRIBUTE_REQ;
}

static void note_closed_port(struct refusals *refusals, const struct icmp_report *report)
{
	uint64_t now_ns = clock_now_ns();

	if (is_last_word(report))
		return;
	if (!gid_equal(&refusals->closed_host, &report->destination) ||
	    now_ns > refusals->closed_last_ns + CLOSED_GAP_NS)
		refusals->closed_since_ns = now_ns;
	refusals->closed_host = report->destination;
	refusals->closed_last_ns = now_ns;
	if (now_ns > refusals->closed_since_ns + CLOSED_FOR_NS && may_speak(refusals))
		log_error(
			"%s refuses UDP port %d: its program has ended or was started without --iface, or a firewall there rejects that port",
			gid_text(&report->destination).text, ROCE_UDP_PORT);
}

static bool is_prohibition(const struct sock_extended_err *error)
{
	if (error->ee_origin == SO_EE_ORIGIN_ICMP6)
		return error->ee_errno == EACCES;
	return error->ee_origin == SO_EE_ORIGIN_ICMP && error->ee_type == ICMP_DEST_UNREACH &&
	       (error->ee_code == ICMP_NET_ANO || error->ee_code == ICMP_HOST_ANO ||
		error->ee_code == ICMP_PKT_FILTERED);
}

static void judge(struct refusals *refusals, const struct icmp_report *report)
{
	count_shared(COUNTER_UDP_REFUSALS, 1);
	if (report->error.ee_errno == EMSGSIZE)
		explain_mtu(refusals, &report->destination, report->error.ee_info);
	else if (report->error.ee_errno == ECONNREFUSED)
		note_closed_port(refusals, report);
	else if (is_prohibition(&report->error) && may_speak(refusals))
		log_error("a firewall on the way to %s rejects RoCE: allow UDP port %d there",
			  gid_text(&report->destination).text, ROCE_UDP_PORT);
}

static bool read_report(int fd, struct icmp_report *report)
{
	_Alignas(struct cmsghdr) char control[256];
	struct iovec quoted = {report->quoted, sizeof(report->quoted)};
	union udp_address destination = {0};
	struct msghdr message = {.msg_name = &destination,
				 .msg_namelen = sizeof(destination),
				 .msg_iov = &quoted,
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};

	*report = (struct icmp_report){0};
	report->quoted_length = NEXT(recvmsg)(fd, &message, MSG_ERRQUEUE);
	if (report->quoted_length < 0)
		return false;
	report->destination = udp_address_gid(&destination);
	for (struct cmsghdr *item = CMSG_FIRSTHDR(&message); item;
	     item = CMSG_NXTHDR(&message, item))
		if (item->cmsg_type == (item->cmsg_level == IPPROTO_IP ? IP_RECVERR : IPV6_RECVERR))
			memcpy(&report->error, CMSG_DATA(item), sizeof(report->error));
	return true;
}

bool refusals_read(struct refusals *refusals, int fd)
{
	struct icmp_report report;
	bool by_icmp = false;

	for (unsigned int i = 0; i < REPORTS_PER_READ && read_report(fd, &report); i++) {
		by_icmp |= report.error.ee_origin != SO_EE_ORIGIN_LOCAL;
		judge(refusals, &report);
	}
	return by_icmp;
}

/* The rest mean that the interface, its address or its route has gone, which is a port event. */
void refusals_explain(struct refusals *refusals, int error, const union ibv_gid *destination)
{
	if (error == EPERM && may_speak(refusals))
		log_error(
			"this host's firewall drops RoCE to %s: allow UDP port %d in its output chain (`nft list ruleset`)",
			gid_text(destination).text, ROCE_UDP_PORT);
	else
		log_debug("cannot send to %s: %s", gid_text(destination).text, strerror(error));
}
