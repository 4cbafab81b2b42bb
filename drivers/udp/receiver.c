/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A datagram is one packet, or with GRO a train of them. Its addresses and options are made into an
 * envelope, each packet's ICRC is checked against that, and the engine is given the packets where
 * they lie.
 */
#include <errno.h>
#include <linux/sock_diag.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/udp/checker.h"
#include "drivers/udp/probe.h"
#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/base/next.h"
#include "stack/base/random.h"
#include "stack/net/address.h"

#define DATAGRAMS_MAX 16
#define ACKS_PER_WINDOW 4
/* A read is kept to about this much, which then stays in the cache until it has been used. */
#define READ_BYTES (128U << 10)
/* With a stride that is no power of two, short datagrams fall in several sets of the cache. */
#define HEADROOM (3 * CACHE_LINE)
#define DATAGRAM_MAX (1U << 16)
#define CONTROL_BYTES                                                                              \
	(CMSG_SPACE(sizeof(struct in6_pktinfo)) + 5 * CMSG_SPACE(sizeof(int)) +                    \
	 CMSG_SPACE(sizeof(struct in_pktinfo)))
/* From <linux/in6.h>, which clashes with <netinet/in.h>. */
#define IPV6_FLOWINFO 11

struct datagram_slot {
	union udp_address sender;
	struct iovec buffer;
	_Alignas(struct cmsghdr) char control[CONTROL_BYTES];
};

/* All that the kernel says of a datagram but its length. It is compared, so it has no padding. */
struct udp_arrival {
	union ibv_gid source;
	union ibv_gid destination;
	uint32_t ifindex;
	uint32_t flow_label;
	uint32_t port_generation;
	uint16_t source_port;
	uint8_t traffic_class;
	uint8_t hop_limit;
};

struct inlet {
	bool is_ours;
	uint16_t vlan;
	uint8_t mac[ETH_ALEN];
};

struct udp_receiver {
	struct link_rx link;
	struct prober prober;
	struct udp_options options;
	atomic_bool used;

	/* The datagrams of the last read, and how many the next may take. */
	unsigned int next;
	unsigned int count;
	unsigned int appetite;
	/* What is left of the one that is open. */
	uint8_t *at;
	uint32_t left;
	uint32_t segment;
	uint32_t place_in_train;

	struct udp_arrival arrival;
	struct inlet interface;
	enum counter refusal; /* why such datagrams are dropped, or COUNTERS */
	struct envelope envelope;
	struct envelope_view view;

	/* The frames that the engine has been given, and has not released. */
	unsigned int burst_first;
	unsigned int burst_end;
	struct frame burst[LINK_BURST];
	struct unseen_fields unseen[LINK_BURST];

	struct checker checker;
	struct mmsghdr messages[DATAGRAMS_MAX];
	struct datagram_slot slots[DATAGRAMS_MAX];
	uint8_t joined[FRAME_MAX];
	uint8_t odd[FRAME_MAX];
	CACHE_ALIGNED uint8_t buffers[DATAGRAMS_MAX][HEADROOM + DATAGRAM_MAX];
};

static struct udp_receiver *receiver_of(struct link_rx *link)
{
	return container_of(link, struct udp_receiver, link);
}

static void reset_message(struct udp_receiver *receiver, unsigned int index)
{
	struct datagram_slot *slot = &receiver->slots[index];

	slot->buffer = (struct iovec){receiver->buffers[index] + HEADROOM, DATAGRAM_MAX};
	receiver->messages[index].msg_hdr =
		(struct msghdr){.msg_name = &slot->sender,
				.msg_namelen = sizeof(slot->sender),
				.msg_iov = &slot->buffer,
				.msg_iovlen = 1,
				.msg_control = slot->control,
				.msg_controllen = sizeof(slot->control)};
}

/* After an empty read the next takes one datagram, so that a lone one waits for no second look. */
static bool read_socket(struct udp_receiver *receiver)
{
	struct mmsghdr *messages = receiver->messages;
	int saved_errno = errno;
	int count;

	while (receiver->count)
		reset_message(receiver, --receiver->count);
	receiver->next = 0;
	if (receiver->appetite > 1) {
		count = NEXT(recvmmsg)(receiver->prober.fd, messages, receiver->appetite, 0, NULL);
	} else {
		ssize_t length = NEXT(recvmsg)(receiver->prober.fd, &messages->msg_hdr, 0);

		messages->msg_len = length;
		count = length >= 0;
	}
	errno = saved_errno;
	if (count <= 0) {
		receiver->appetite = 1;
		return false;
	}
	receiver->count = count;
	receiver->appetite = MIN(READ_BYTES / (messages[count - 1].msg_len + 1), DATAGRAMS_MAX);
	return true;
}

static int control_number(const struct cmsghdr *item)
{
	int number;

	memcpy(&number, CMSG_DATA(item), sizeof(number));
	return number;
}

static void read_ipv4_control(struct udp_arrival *arrival, const struct cmsghdr *item)
{
	const struct in_pktinfo *to = (const void *)CMSG_DATA(item);

	if (item->cmsg_type == IP_TOS) {
		arrival->traffic_class = *CMSG_DATA(item);
	} else if (item->cmsg_type == IP_TTL) {
		arrival->hop_limit = control_number(item);
	} else if (item->cmsg_type == IP_PKTINFO) {
		arrival->destination = gid_from_ipv4(to->ipi_addr.s_addr);
		arrival->ifindex = to->ipi_ifindex;
	}
}

static void read_ipv6_control(struct udp_arrival *arrival, const struct cmsghdr *item)
{
	const struct in6_pktinfo *to = (const void *)CMSG_DATA(item);

	if (item->cmsg_type == IPV6_FLOWINFO) {
		arrival->traffic_class = be32toh(control_number(item)) >> 20;
		arrival->flow_label = be32toh(control_number(item)) & FLOW_LABEL_MASK;
	} else if (item->cmsg_type == IPV6_HOPLIMIT) {
		arrival->hop_limit = control_number(item);
	} else if (item->cmsg_type == IPV6_PKTINFO) {
		memcpy(&arrival->destination, &to->ipi6_addr, sizeof(to->ipi6_addr));
		arrival->ifindex = to->ipi6_ifindex;
	}
}

/* Returns the length of its packets, or 0 if it is only one. */
static uint32_t read_arrival(struct udp_arrival *arrival, struct msghdr *message)
{
	const union udp_address *sender = message->msg_name;
	uint32_t segment = 0;
	bool is_ipv4 = false;

	*arrival = (struct udp_arrival){.source = udp_address_gid(sender),
					.source_port = be16toh(sender->ipv4.sin_port),
					.port_generation = port_generation()};
	for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item;
	     item = CMSG_NXTHDR(message, item)) {
		is_ipv4 |= item->cmsg_level == IPPROTO_IP;
		if (item->cmsg_level == IPPROTO_IP)
			read_ipv4_control(arrival, item);
		else if (item->cmsg_level == IPPROTO_IPV6)
			read_ipv6_control(arrival, item);
		else if (item->cmsg_level == IPPROTO_UDP && item->cmsg_type == UDP_GRO)
			segment = control_number(item);
	}
	/* An IPv6 packet must not pass for IPv4, whose own checks and firewall it has not met. */
	if (unlikely(is_ipv4 != gid_is_ipv4(&arrival->source) ||
		     is_ipv4 != gid_is_ipv4(&arrival->destination)))
		arrival->ifindex = 0;
	return segment;
}

static COLD void explain_detour(const struct udp_arrival *arrival)
{
	static atomic_bool explained;

	if (!atomic_exchange(&explained, true))
		log_error(
			"RoCE from %s to %s comes over another interface than --iface, and is dropped: if both are on one subnet, run `sysctl net.ipv4.conf.all.arp_ignore=1`; otherwise check the peer's routes",
			gid_text(&arrival->source).text, gid_text(&arrival->destination).text);
}

/* The socket hears every interface, and the rest of the stack trusts what seems to be local. */
static enum counter judge(const struct udp_arrival *arrival, bool on_port)
{
	if (arrival->ifindex == LOOPBACK_IFINDEX || gid_is_loopback(&arrival->source) ||
	    gid_is_loopback(&arrival->destination) ||
	    gid_equal(&arrival->source, &arrival->destination))
		return COUNTER_PORT_RX_LOOPBACK;
	if (on_port)
		return COUNTERS;
	if (arrival->ifindex && port_owns(&arrival->destination))
		explain_detour(arrival);
	return COUNTER_UDP_FOREIGN_INTERFACE;
}

static void learn_interface(struct inlet *interface, unsigned int ifindex)
{
	struct gid_entry entry = {0};
	struct port_info port;

	port_query(&port);
	interface->is_ours =
		ifindex && (ifindex == port.wire_ifindex || udp_find_interface(ifindex, 0, &entry));
	interface->vlan = interface->is_ours ? entry.vlan : 0;
	memcpy(interface->mac, port.mac, ETH_ALEN);
}

/* The kernel has taken off the Ethernet header, so the sender's MAC and priority are lost. */
static void take_arrival(struct udp_receiver *receiver, const struct udp_arrival *arrival)
{
	struct addressing addressing = {.source = arrival->source,
					.destination = arrival->destination,
					.udp_source_port = arrival->source_port,
					.flow_label = arrival->flow_label,
					.traffic_class = arrival->traffic_class,
					.hop_limit = arrival->hop_limit};

	if (arrival->ifindex != receiver->arrival.ifindex ||
	    arrival->port_generation != receiver->arrival.port_generation)
		learn_interface(&receiver->interface, arrival->ifindex);
	receiver->arrival = *arrival;
	receiver->refusal = judge(arrival, receiver->interface.is_ours);
	addressing.tagged = receiver->interface.vlan;
	addressing.vlan_tag = receiver->interface.vlan;
	memcpy(addressing.destination_mac, receiver->interface.mac, ETH_ALEN);
	envelope_build(&receiver->envelope, &addressing);
	receiver->view = (struct envelope_view){.frame = receiver->envelope.bytes,
						.ip = receiver->envelope.bytes +
						      receiver->envelope.ip_offset,
						.ipv6 = receiver->envelope.ipv6};
	checker_meet(&receiver->checker, &arrival->source, arrival->source_port);
}

/* Opens the next datagram of the last read, or drops it. False if it must begin a burst. */
static bool open_datagram(struct udp_receiver *receiver)
{
	struct mmsghdr *message = &receiver->messages[receiver->next];
	uint8_t *data = message->msg_hdr.msg_iov->iov_base;
	struct udp_arrival arrival;
	uint32_t segment = read_arrival(&arrival, &message->msg_hdr) ?: message->msg_len;

	if (arrival.ifindex == LOOPBACK_IFINDEX &&
	    prober_hear(&receiver->prober, data, message->msg_len)) {
		receiver->next++;
		return true;
	}
	if (memcmp(&arrival, &receiver->arrival, sizeof(arrival)) != 0) {
		if (receiver->burst_end)
			return false;
		take_arrival(receiver, &arrival);
	}
	receiver->next++;
	if (unlikely(receiver->refusal != COUNTERS)) {
		count_shared(receiver->refusal, 1);
	} else if (unlikely(!message->msg_len ||
			    segment > FRAME_MAX - (uint32_t)receiver->envelope.length)) {
		count_shared(COUNTER_BAD_LENGTH, 1);
	} else {
		receiver->at = data;
		receiver->left = message->msg_len;
		receiver->segment = segment;
		receiver->place_in_train = 0;
	}
	return true;
}

/* `length` includes the ICRC. */
static struct frame make_whole(uint8_t *whole, const struct envelope *envelope,
			       const uint8_t *packet, uint32_t length, struct unseen_fields fields)
{
	envelope_write(envelope, whole, length - ICRC_LENGTH);
	if (!envelope->ipv6)
		unseen_fields_restore(whole + envelope->ip_offset, fields);
	memcpy(whole + envelope->length, packet, length);
	return (struct frame){.data = whole, .length = envelope->length + length};
}

static struct frame join(struct link_rx *link, const struct frame *frame)
{
	struct udp_receiver *receiver = receiver_of(link);
	unsigned int index = receiver->burst_first;

	while (receiver->burst[index].data != frame->data)
		index++;
	return make_whole(receiver->joined, &receiver->envelope, frame->data,
			  frame->length + ICRC_LENGTH, receiver->unseen[index]);
}

/* A bad packet goes to the engine too, which captures, counts and explains it. */
static COLD struct frame make_odd(struct udp_receiver *receiver, uint32_t length,
				  struct unseen_fields fields)
{
	const union ibv_gid *destination = &receiver->arrival.destination;
	struct frame frame =
		make_whole(receiver->odd, &receiver->envelope, receiver->at, length, fields);

	if (gid_is_multicast(destination)) {
		frame.flags = FRAME_STEERED;
		receiver->options.upcalls->multicast(receiver->options.context, &frame,
						     destination);
	}
	return frame;
}

/* Returns whether the burst can take more. There is room for one whole frame, which ends it. */
static bool add_packet(struct udp_receiver *receiver)
{
	uint32_t length = MIN(receiver->segment, receiver->left);
	unsigned int index = receiver->burst_end++;
	struct unseen_fields *fields = &receiver->unseen[index];
	bool plain = checker_passes(&receiver->checker, &receiver->envelope, receiver->at, length,
				    receiver->place_in_train++, fields) &&
		     !gid_is_multicast(&receiver->arrival.destination);

	receiver->burst[index] = likely(plain) ? (struct frame){.data = receiver->at,
								.length = length - ICRC_LENGTH,
								.flags = FRAME_SPLIT}
					       : make_odd(receiver, length, *fields);
	receiver->at += length;
	receiver->left -= length;
	return plain;
}

/* It gives nothing only if nothing that was read is left, since the engine may then sleep. */
static void gather_burst(struct udp_receiver *receiver, unsigned int capacity)
{
	receiver->burst_first = receiver->burst_end = 0;
	if (!receiver->left && receiver->next == receiver->count && !read_socket(receiver))
		return;
	while (receiver->burst_end < capacity &&
	       (receiver->left ? add_packet(receiver)
			       : receiver->next < receiver->count && open_datagram(receiver)))
		;
	receiver->link.has_more =
		receiver->next < receiver->count || receiver->count == DATAGRAMS_MAX;
	if (receiver->burst_end)
		store_relaxed(&receiver->used, true);
}

static unsigned int receive(struct link_rx *link, struct frame *frames, unsigned int capacity)
{
	struct udp_receiver *receiver = receiver_of(link);
	unsigned int count;

	if (likely(receiver->burst_first == receiver->burst_end))
		gather_burst(receiver, MIN(capacity, LINK_BURST));
	count = MIN(receiver->burst_end - receiver->burst_first, capacity);
	memcpy(frames, receiver->burst + receiver->burst_first, count * sizeof(*frames));
	return count;
}

static void release(struct link_rx *link, unsigned int count)
{
	receiver_of(link)->burst_first += count;
}

static void close_link(struct link_rx *link)
{
	descriptor_close(link->wake_fd);
	free(receiver_of(link));
}

/* SO_REUSEADDR would share the port with any user, where SO_REUSEPORT does only with our own. */
static int open_socket(uint32_t buffer_bytes)
{
	uint16_t port = ROCE_UDP_PORT;
	int fd = udp_socket();
	int error;

	if (fd < 0)
		return fd;
	udp_set_buffer(fd, SO_RCVBUF, SO_RCVBUFFORCE, buffer_bytes);
	udp_set(fd, IPPROTO_UDP, UDP_GRO, true);
	udp_set(fd, IPPROTO_IP, IP_MULTICAST_ALL, true);
	udp_set(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, true);
	udp_set(fd, IPPROTO_IPV6, IPV6_FLOWINFO, true);
	udp_set(fd, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, true);
	error = udp_set(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, true)
			? udp_set(fd, IPPROTO_IP, IP_PKTINFO, true)
			: 0;
	error = error ?: udp_set(fd, IPPROTO_IP, IP_RECVTOS, true);
	error = error ?: udp_set(fd, IPPROTO_IP, IP_RECVTTL, true);
	error = error ?: udp_set(fd, SOL_SOCKET, SO_REUSEPORT, true);
	error = error ?: prober_screen(fd) ?: udp_bind(fd, &port);
	if (error)
		descriptor_close(fd);
	return error ?: fd;
}

int udp_receiver_open(const struct udp_options *options, struct udp_receiver **receiver)
{
	static const struct link_rx_ops ops = {
		.receive = receive, .release = release, .close = close_link};
	struct udp_receiver *made = aligned_alloc(CACHE_LINE, sizeof(*made));
	int fd = made ? open_socket(options->buffer_bytes) : -ENOMEM;

	if (fd < 0) {
		free(made);
		return fd;
	}
	memset(made, 0, offsetof(struct udp_receiver, buffers));
	made->link =
		(struct link_rx){.ops = &ops, .wake_fd = fd, .envelope = &made->view, .join = join};
	made->prober =
		(struct prober){.fd = fd, .secret = random_secret(), .least_place = UDP_NO_PLACE};
	made->link.frames_per_ack =
		udp_window(udp_buffer_bytes(made), options->mtu) / ACKS_PER_WINDOW;
	made->options = *options;
	for (unsigned int i = 0; i < DATAGRAMS_MAX; i++)
		reset_message(made, i);
	identification_prepare();
	*receiver = made;
	return 0;
}

struct link_rx *udp_receiver_link(struct udp_receiver *receiver)
{
	return &receiver->link;
}

struct prober *udp_prober(const struct udp_receiver *receiver)
{
	return (struct prober *)&receiver->prober;
}

uint32_t udp_buffer_bytes(const struct udp_receiver *receiver)
{
	int bytes = 0;

	getsockopt(receiver->prober.fd, SOL_SOCKET, SO_RCVBUF, &bytes, &(socklen_t){sizeof(bytes)});
	return bytes;
}

uint32_t udp_overflows(const struct udp_receiver *receiver)
{
	uint32_t figures[SK_MEMINFO_VARS] = {0};

	getsockopt(receiver->prober.fd, SOL_SOCKET, SO_MEMINFO, figures,
		   &(socklen_t){sizeof(figures)});
	return figures[SK_MEMINFO_DROPS];
}

bool udp_has_unread(const struct udp_receiver *receiver)
{
	return NEXT(poll)(&(struct pollfd){.fd = receiver->prober.fd, .events = POLLIN}, 1, 0) > 0;
}

bool udp_was_used(struct udp_receiver *receiver)
{
	return atomic_exchange(&receiver->used, false);
}
