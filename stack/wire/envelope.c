/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/wire/envelope.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include "stack/wire/icrc.h"
#include "stack/wire/packet.h"

#define VLAN_LENGTH 4
#define FLOW_LABEL_MASK 0xfffffU

static void set16(uint8_t *at, uint32_t value)
{
	__be16 field = htobe16(value);

	memcpy(at, &field, sizeof(field));
}

static uint16_t fold_sum(uint32_t sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

static uint16_t ipv4_sum(const uint8_t *ip)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < sizeof(struct iphdr) / 4; i++)
		sum += take32(&ip);
	return fold_sum((sum & 0xffff) + (sum >> 16));
}

/* The identification stays 0, which Don't Fragment allows (RFC 6864). */
static size_t build_ipv4(uint8_t *at, const struct addressing *addressing)
{
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tos = addressing->traffic_class,
		.frag_off = htobe16(IP_DF),
		.ttl = addressing->hop_limit,
		.protocol = IPPROTO_UDP,
	};

	memcpy(&ip.saddr, addressing->source.raw + 12, sizeof(ip.saddr));
	memcpy(&ip.daddr, addressing->destination.raw + 12, sizeof(ip.daddr));
	memcpy(at, &ip, sizeof(ip));
	return sizeof(ip);
}

static size_t build_ipv6(uint8_t *at, const struct addressing *addressing)
{
	struct ip6_hdr ip = {0};

	ip.ip6_flow = htobe32(6U << 28 | (uint32_t)addressing->traffic_class << 20 |
			      (addressing->flow_label & FLOW_LABEL_MASK));
	ip.ip6_nxt = IPPROTO_UDP;
	ip.ip6_hlim = addressing->hop_limit;
	memcpy(&ip.ip6_src, &addressing->source, sizeof(ip.ip6_src));
	memcpy(&ip.ip6_dst, &addressing->destination, sizeof(ip.ip6_dst));
	memcpy(at, &ip, sizeof(ip));
	return sizeof(ip);
}

/* The UDP checksum stays 0 for both families: the ICRC does its job (A17.3.2.4). */
void envelope_build(struct envelope *envelope, const struct addressing *addressing)
{
	uint8_t *at = envelope->bytes + offsetof(struct ether_header, ether_type);

	*envelope = (struct envelope){.ipv6 = !gid_is_ipv4(&addressing->destination)};
	memcpy(envelope->bytes, addressing->destination_mac, ETH_ALEN);
	memcpy(envelope->bytes + ETH_ALEN, addressing->source_mac, ETH_ALEN);
	if (addressing->tagged)
		put32(&at, (uint32_t)ETHERTYPE_VLAN << 16 | addressing->vlan_tag);
	set16(at, envelope->ipv6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
	at += ETHER_TYPE_LEN;
	envelope->ip_offset = at - envelope->bytes;
	at += envelope->ipv6 ? build_ipv6(at, addressing) : build_ipv4(at, addressing);
	envelope->ip_sum = ipv4_sum(envelope->bytes + envelope->ip_offset);
	put32(&at, (uint32_t)addressing->udp_source_port << 16 | ROCE_UDP_PORT);
	put32(&at, 0);
	envelope->length = at - envelope->bytes;
}

static ALWAYS_INLINE void write_headers(const struct envelope *envelope, uint8_t *frame,
					uint32_t transport_length)
{
	uint32_t udp_length = sizeof(struct udphdr) + transport_length + ICRC_LENGTH;
	uint8_t *ip = frame + envelope->ip_offset;
	uint8_t *udp = frame + envelope->length - sizeof(struct udphdr);

	envelope_copy(frame, envelope->bytes, envelope->length);
	if (envelope->ipv6) {
		set16(ip + offsetof(struct ip6_hdr, ip6_plen), udp_length);
	} else {
		uint32_t ip_length = sizeof(struct iphdr) + udp_length;

		set16(ip + offsetof(struct iphdr, tot_len), ip_length);
		set16(ip + offsetof(struct iphdr, check), ~fold_sum(envelope->ip_sum + ip_length));
	}
	set16(udp + offsetof(struct udphdr, len), udp_length);
}

void envelope_write(const struct envelope *envelope, uint8_t *frame, uint32_t transport_length)
{
	write_headers(envelope, frame, transport_length);
}

void envelope_seal(const struct envelope *envelope, uint8_t *frame, uint32_t transport_length)
{
	uint8_t *ip = frame + envelope->ip_offset;
	uint8_t *end = frame + envelope->length + transport_length;
	uint32_t icrc;

	write_headers(envelope, frame, transport_length);
	icrc = htole32(icrc_compute(ip, end - ip, envelope->ipv6));
	memcpy(end, &icrc, sizeof(icrc));
}

static bool open_ipv4(const uint8_t *ip, bool summed, uint32_t *udp_length, enum counter *cause)
{
	if (ip[0] >> 4 != 4 || ip[offsetof(struct iphdr, protocol)] != IPPROTO_UDP)
		return dropped_for(cause, COUNTER_NOT_ROCE);
	if ((ip[0] & 0xf) != sizeof(struct iphdr) / 4)
		return dropped_for(cause, COUNTER_IP_OPTIONS);
	if (get16(ip + offsetof(struct iphdr, frag_off)) & (IP_MF | IP_OFFMASK))
		return dropped_for(cause, COUNTER_IP_FRAGMENT);
	if (!summed && !ipv4_checksum_matches(ip))
		return dropped_for(cause, COUNTER_BAD_IP_CHECKSUM);
	*udp_length = get16(ip + offsetof(struct iphdr, tot_len)) - sizeof(struct iphdr);
	return true;
}

static bool open_ipv6(const uint8_t *ip, uint32_t *udp_length, enum counter *cause)
{
	if (ip[0] >> 4 != 6 || ip[offsetof(struct ip6_hdr, ip6_nxt)] != IPPROTO_UDP)
		return dropped_for(cause, COUNTER_NOT_ROCE);
	*udp_length = get16(ip + offsetof(struct ip6_hdr, ip6_plen));
	return true;
}

bool envelope_open_summed(struct envelope_view *view, const uint8_t *frame, uint32_t length,
			  bool summed, enum counter *cause)
{
	const uint8_t *ip = frame + ETH_HLEN;
	const uint8_t *udp;
	uint32_t udp_length = 0;
	uint32_t udp_offset;
	uint16_t type;

	if (length < ETH_HLEN + VLAN_LENGTH || length > UINT16_MAX)
		return dropped_for(cause, COUNTER_BAD_LENGTH);
	if (get16(ip - ETHER_TYPE_LEN) == ETHERTYPE_VLAN)
		ip += VLAN_LENGTH;
	type = get16(ip - ETHER_TYPE_LEN);
	if (type != ETHERTYPE_IP && type != ETHERTYPE_IPV6)
		return dropped_for(cause, COUNTER_NOT_ROCE);
	view->ipv6 = type == ETHERTYPE_IPV6;
	udp_offset = ip - frame + (view->ipv6 ? sizeof(struct ip6_hdr) : sizeof(struct iphdr));
	if (length < udp_offset + sizeof(struct udphdr))
		return dropped_for(cause, COUNTER_BAD_LENGTH);
	if (!(view->ipv6 ? open_ipv6(ip, &udp_length, cause)
			 : open_ipv4(ip, summed, &udp_length, cause)))
		return false;
	udp = frame + udp_offset;
	if (get16(udp + offsetof(struct udphdr, dest)) != ROCE_UDP_PORT)
		return dropped_for(cause, COUNTER_NOT_ROCE);
	/* Ethernet pads a short frame, so bytes may follow the datagram. */
	if (udp_length > length - udp_offset ||
	    udp_length != get16(udp + offsetof(struct udphdr, len)) ||
	    udp_length < sizeof(struct udphdr) + sizeof(struct bth) + ICRC_LENGTH)
		return dropped_for(cause, COUNTER_BAD_LENGTH);
	view->frame = frame;
	view->ip = ip;
	view->transport = udp + sizeof(struct udphdr);
	view->transport_length = udp_length - sizeof(struct udphdr) - ICRC_LENGTH;
	return true;
}

bool envelope_icrc_matches(const struct envelope_view *view)
{
	const uint8_t *end = view->transport + view->transport_length;

	return icrc_stored_at(end) == icrc_compute(view->ip, end - view->ip, view->ipv6);
}

/* In both families, the destination address follows the source. */
static ALWAYS_INLINE bool swapped(const uint8_t *ours, const uint8_t *theirs, size_t source,
				  size_t size)
{
	return !memcmp(ours + source, theirs + source + size, size) &&
	       !memcmp(ours + source + size, theirs + source, size);
}

bool envelope_answers(const struct envelope_view *view, const struct envelope *envelope)
{
	const uint8_t *ours = envelope->bytes + envelope->ip_offset;

	if (view->ipv6 != envelope->ipv6)
		return false;
	if (view->ipv6)
		return swapped(ours, view->ip, offsetof(struct ip6_hdr, ip6_src), 16);
	return swapped(ours, view->ip, offsetof(struct iphdr, saddr), 4);
}

void envelope_read(const struct envelope_view *view, struct addressing *addressing)
{
	*addressing = (struct addressing){
		.tagged = view->ip != view->frame + ETH_HLEN,
		.udp_source_port = get16(view->transport - sizeof(struct udphdr)),
	};
	memcpy(addressing->destination_mac, view->frame, ETH_ALEN);
	memcpy(addressing->source_mac, view->frame + ETH_ALEN, ETH_ALEN);
	if (addressing->tagged)
		addressing->vlan_tag = get16(view->frame + ETH_HLEN);
	if (view->ipv6) {
		struct ip6_hdr ip;

		memcpy(&ip, view->ip, sizeof(ip));
		memcpy(&addressing->source, &ip.ip6_src, sizeof(ip.ip6_src));
		memcpy(&addressing->destination, &ip.ip6_dst, sizeof(ip.ip6_dst));
		addressing->flow_label = be32toh(ip.ip6_flow) & FLOW_LABEL_MASK;
		addressing->traffic_class = be32toh(ip.ip6_flow) >> 20;
		addressing->hop_limit = ip.ip6_hlim;
	} else {
		struct iphdr ip;

		memcpy(&ip, view->ip, sizeof(ip));
		addressing->source = gid_from_ipv4(ip.saddr);
		addressing->destination = gid_from_ipv4(ip.daddr);
		addressing->traffic_class = ip.tos;
		addressing->hop_limit = ip.ttl;
	}
}

void envelope_describe(const struct envelope *envelope, struct addressing *addressing)
{
	struct envelope_view view = {
		.frame = envelope->bytes,
		.ip = envelope->bytes + envelope->ip_offset,
		.transport = envelope->bytes + envelope->length,
		.ipv6 = envelope->ipv6,
	};

	envelope_read(&view, addressing);
}

void envelope_enable_ecn(struct envelope *envelope)
{
	struct addressing addressing;

	envelope_describe(envelope, &addressing);
	addressing.traffic_class = IPTOS_DSCP(addressing.traffic_class) | ECN_CAPABLE;
	envelope_build(envelope, &addressing);
}

bool envelope_mark_congested(uint8_t *frame, uint32_t length)
{
	struct envelope_view view;
	enum counter cause;
	uint8_t *ip;

	if (!envelope_open(&view, frame, length, &cause) || envelope_ecn(&view) == ECN_NOT_CAPABLE)
		return false;
	ip = frame + (view.ip - frame);
	ip[1] |= ECN_CONGESTED << (view.ipv6 ? 4 : 0);
	if (!view.ipv6) {
		set16(ip + offsetof(struct iphdr, check), 0);
		set16(ip + offsetof(struct iphdr, check), ~ipv4_sum(ip));
	}
	return true;
}

void envelope_reverse(struct envelope *reversed, const struct envelope *envelope)
{
	struct addressing forward;
	struct addressing back;

	envelope_describe(envelope, &forward);
	back = forward;
	back.source = forward.destination;
	back.destination = forward.source;
	memcpy(back.source_mac, forward.destination_mac, ETH_ALEN);
	memcpy(back.destination_mac, forward.source_mac, ETH_ALEN);
	envelope_build(reversed, &back);
}
