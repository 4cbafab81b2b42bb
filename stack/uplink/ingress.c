/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/ingress.h"

#include <netinet/icmp6.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/clock.h"
#include "stack/net/address.h"

#define VLAN_IDS 4096
#define VLAN_TAG_LENGTH 4
/* What judge() gives for a frame that is not dropped. */
#define FOR_ENGINE COUNTERS
#define FOR_KERNEL COUNTER_NOT_ROCE

/* A flood of requests must not shut out the replies that we wait for, nor either of them TCP. */
enum traffic {
	TRAFFIC_SOLICITATION,
	TRAFFIC_ADVERTISEMENT,
	TRAFFIC_OTHER,
	TRAFFIC_KINDS
};

/* A rate, as the time that each frame uses up; and how far ahead of it a burst may run. */
#define NEIGHBOUR_FRAME_NS MILLISECOND
#define OTHER_FRAME_NS (20 * MICROSECOND)
#define BURST_FRAMES 256

struct ingress {
	struct link_rx link;
	struct link_rx *inner;
	uint16_t vlan;
	bool (*to_kernel)(const uint8_t *frame, uint32_t length);
	uint64_t booked_until_ns[TRAFFIC_KINDS];
};

/* The frame's layer 3. */
struct payload {
	uint16_t type;
	const uint8_t *bytes;
	uint32_t length;
};

/* Peers, and our own paths, go on using the former MAC for a while after it has changed. */
static _Atomic uint64_t mac;
static _Atomic uint64_t former_mac;
static _Atomic uint64_t vlans[VLAN_IDS / 64];

static uint64_t mac_word(const uint8_t bytes[ETH_ALEN])
{
	uint32_t first;
	uint16_t last;

	memcpy(&first, bytes, sizeof(first));
	memcpy(&last, bytes + sizeof(first), sizeof(last));
	return (uint64_t)last << 32 | first;
}

static uint16_t read_be16(const uint8_t *bytes)
{
	return bytes[0] << 8 | bytes[1];
}

static bool is_our_mac(const uint8_t bytes[ETH_ALEN])
{
	uint64_t word = mac_word(bytes);

	return likely(word == load_relaxed(&mac)) || word == load_relaxed(&former_mac);
}

static bool is_our_vlan(uint16_t id)
{
	return load_relaxed(&vlans[id / 64]) >> id % 64 & 1;
}

void ingress_follow(const struct survey *survey)
{
	uint64_t word = mac_word(survey->port.mac);
	uint64_t ours[ARRAY_SIZE(vlans)] = {0};

	if (word != mac) {
		former_mac = mac ?: word;
		mac = word;
	}
	for (unsigned int i = 0; i < survey->gid_count; i++)
		ours[survey->gids[i].vlan / 64] |= UINT64_C(1) << survey->gids[i].vlan % 64;
	for (size_t i = 0; i < ARRAY_SIZE(vlans); i++)
		store_relaxed(&vlans[i], ours[i]);
}

/* A first fragment, or a header with options, is for the engine to refuse. */
static ALWAYS_INLINE enum counter judge_ipv4(const struct payload *payload)
{
	const uint8_t *ip = payload->bytes;
	uint32_t header_length;
	uint16_t fragment;

	if (unlikely(payload->length < sizeof(struct iphdr)))
		return COUNTER_BAD_LENGTH;
	header_length = (ip[0] & 0xf) * 4U;
	fragment = read_be16(ip + offsetof(struct iphdr, frag_off));
	if (ip[offsetof(struct iphdr, protocol)] != IPPROTO_UDP || fragment & IP_OFFMASK ||
	    payload->length < header_length + sizeof(struct udphdr) ||
	    read_be16(ip + header_length + offsetof(struct udphdr, dest)) != ROCE_UDP_PORT)
		return FOR_KERNEL;
	if (unlikely(ip[offsetof(struct iphdr, saddr)] == IN_LOOPBACKNET ||
		     ip[offsetof(struct iphdr, daddr)] == IN_LOOPBACKNET ||
		     !memcmp(ip + offsetof(struct iphdr, saddr), ip + offsetof(struct iphdr, daddr),
			     sizeof(in_addr_t))))
		return COUNTER_PORT_RX_LOOPBACK;
	return FOR_ENGINE;
}

static enum counter judge_ipv6(const struct payload *payload)
{
	const uint8_t *ip = payload->bytes;
	const uint8_t *next = ip + sizeof(struct ip6_hdr);
	union ibv_gid ends[2];

	if (unlikely(payload->length < sizeof(struct ip6_hdr)))
		return COUNTER_BAD_LENGTH;
	if (ip[offsetof(struct ip6_hdr, ip6_nxt)] != IPPROTO_UDP ||
	    payload->length < sizeof(struct ip6_hdr) + sizeof(struct udphdr) ||
	    read_be16(next + offsetof(struct udphdr, dest)) != ROCE_UDP_PORT)
		return FOR_KERNEL;
	memcpy(ends, ip + offsetof(struct ip6_hdr, ip6_src), sizeof(ends));
	if (unlikely(gid_is_loopback(&ends[0]) || gid_is_loopback(&ends[1]) ||
		     gid_equal(&ends[0], &ends[1])))
		return COUNTER_PORT_RX_LOOPBACK;
	return FOR_ENGINE;
}

/* Returns FOR_ENGINE, FOR_KERNEL or the cause of a drop. */
static ALWAYS_INLINE enum counter judge(const struct ingress *ingress, const struct frame *frame,
					struct payload *payload)
{
	const uint8_t *bytes = frame->data;
	uint32_t offset = ETH_HLEN;
	uint16_t vlan = 0;

	if (unlikely(frame->length < ETH_HLEN + VLAN_TAG_LENGTH))
		return COUNTER_BAD_LENGTH;
	if (unlikely(!is_our_mac(bytes)) && !(bytes[0] & 1))
		return COUNTER_PORT_RX_FOREIGN_MAC;
	if (read_be16(bytes + offset - ETHER_TYPE_LEN) == ETH_P_8021Q) {
		vlan = read_be16(bytes + offset) % VLAN_IDS;
		offset += VLAN_TAG_LENGTH;
	}
	if (unlikely(vlan != ingress->vlan) && (ingress->to_kernel || !is_our_vlan(vlan)))
		return COUNTER_PORT_RX_FOREIGN_VLAN;
	*payload = (struct payload){read_be16(bytes + offset - ETHER_TYPE_LEN), bytes + offset,
				    frame->length - offset};
	if (likely(payload->type == ETH_P_IP))
		return judge_ipv4(payload);
	return payload->type == ETH_P_IPV6 ? judge_ipv6(payload) : FOR_KERNEL;
}

static enum traffic traffic_of(const struct payload *payload)
{
	const uint8_t *bytes = payload->bytes;

	if (payload->type == ETH_P_ARP)
		return payload->length >= sizeof(struct arphdr) &&
				       read_be16(bytes + offsetof(struct arphdr, ar_op)) ==
					       ARPOP_REPLY
			       ? TRAFFIC_ADVERTISEMENT
			       : TRAFFIC_SOLICITATION;
	if (payload->type != ETH_P_IPV6 || payload->length <= sizeof(struct ip6_hdr) ||
	    bytes[offsetof(struct ip6_hdr, ip6_nxt)] != IPPROTO_ICMPV6)
		return TRAFFIC_OTHER;
	if (bytes[sizeof(struct ip6_hdr)] == ND_NEIGHBOR_SOLICIT)
		return TRAFFIC_SOLICITATION;
	return bytes[sizeof(struct ip6_hdr)] == ND_NEIGHBOR_ADVERT ? TRAFFIC_ADVERTISEMENT
								   : TRAFFIC_OTHER;
}

static enum counter pass_to_kernel(struct ingress *ingress, const struct frame *frame,
				   enum traffic traffic)
{
	uint64_t cost_ns = traffic == TRAFFIC_OTHER ? OTHER_FRAME_NS : NEIGHBOUR_FRAME_NS;
	uint64_t *booked_until_ns = &ingress->booked_until_ns[traffic];
	uint64_t now_ns = clock_now_ns();

	if (*booked_until_ns > now_ns + BURST_FRAMES * cost_ns)
		return traffic == TRAFFIC_OTHER ? COUNTER_KERNEL_DROPS : COUNTER_ARP_FLOOD_DROPS;
	*booked_until_ns = MAX(*booked_until_ns, now_ns) + cost_ns;
	return ingress->to_kernel(frame->data, frame->length) ? COUNTER_KERNEL_RX
							      : COUNTER_KERNEL_DROPS;
}

/* Deals with the frames up to the first that is for the engine. Returns how many they were. */
COLD static unsigned int take_aside(struct ingress *ingress, const struct frame *frames,
				    unsigned int count)
{
	unsigned int taken = 0;

	for (; taken < count; taken++) {
		struct payload payload;
		enum counter fate = judge(ingress, &frames[taken], &payload);

		if (fate == FOR_ENGINE)
			break;
		if (fate == FOR_KERNEL && ingress->to_kernel)
			fate = pass_to_kernel(ingress, &frames[taken], traffic_of(&payload));
		count_shared(fate, 1);
	}
	ingress->inner->ops->release(ingress->inner, taken);
	return taken;
}

static struct ingress *ingress_of(struct link_rx *link)
{
	return container_of(link, struct ingress, link);
}

/* The frames after `first` that are of its IPv4 flow, and to the same MAC. */
static unsigned int count_alike(const struct frame *first, const struct frame *end,
				size_t ip_offset)
{
	const size_t least = ip_offset + ip_and_udp_length(false);
	const uint8_t *ours = first->data;
	const struct frame *frame = first + 1;

	while (frame != end && frame->length >= least &&
	       !memcmp(frame->data, ours, sizeof(uint64_t)) &&
	       envelope_same_flow(ours + ip_offset, frame->data + ip_offset, false))
		frame++;
	return frame - first - 1;
}

static unsigned int count_good(const struct ingress *ingress, const struct frame *frames,
			       unsigned int count)
{
	unsigned int good = 0;
	struct payload payload;

	while (good < count && likely(judge(ingress, &frames[good], &payload) == FOR_ENGINE)) {
		const struct frame *first = &frames[good++];

		if (payload.type == ETH_P_IP && (*payload.bytes & 0xf) == sizeof(struct iphdr) / 4)
			good += count_alike(first, frames + count, payload.bytes - first->data);
	}
	return good;
}

/* Frames are released in order, so the engine is given those before the first stranger. */
static unsigned int receive(struct link_rx *link, struct frame *frames, unsigned int capacity)
{
	struct ingress *ingress = ingress_of(link);
	unsigned int count;
	unsigned int good;

	do {
		count = ingress->inner->ops->receive(ingress->inner, frames, capacity);
		good = count ? count_good(ingress, frames, count) : 0;
	} while (unlikely(count && !good) && take_aside(ingress, frames, count) < count);
	return good;
}

static void release(struct link_rx *link, unsigned int count)
{
	struct link_rx *inner = ingress_of(link)->inner;

	inner->ops->release(inner, count);
}

static void close_link(struct link_rx *link)
{
	struct ingress *ingress = ingress_of(link);

	ingress->inner->ops->close(ingress->inner);
	free(ingress);
}

struct link_rx *ingress_wrap(struct link_rx *inner, uint16_t vlan,
			     bool (*to_kernel)(const uint8_t *frame, uint32_t length))
{
	static const struct link_rx_ops ops = {
		.receive = receive, .release = release, .close = close_link};
	struct ingress *ingress = malloc(sizeof(*ingress));

	if (!ingress)
		return NULL;
	*ingress = (struct ingress){.link = {.ops = &ops, .wake_fd = inner->wake_fd},
				    .inner = inner,
				    .vlan = vlan,
				    .to_kernel = to_kernel};
	return &ingress->link;
}

bool ingress_is_from_us(const uint8_t *frame, uint32_t length)
{
	struct addressing addressing;
	struct envelope_view view;
	enum counter cause;

	if (!envelope_open(&view, frame, length, &cause))
		return false;
	envelope_read(&view, &addressing);
	return is_our_mac(addressing.source_mac) && port_gid_index(&addressing.source) >= 0 &&
	       is_our_vlan(addressing.tagged ? addressing.vlan_tag % VLAN_IDS : 0);
}
