/* SPDX-License-Identifier: BSD-3-Clause */
/* The envelope is what surrounds a transport packet: Ethernet, VLAN, IP and UDP, and the ICRC. */
#pragma once

#include <infiniband/verbs.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <string.h>

#include "stack/base/counters.h"
#include "stack/wire/headers.h"

#define ENVELOPE_MAX 66

enum ecn {
	ECN_NOT_CAPABLE = 0,
	ECN_CAPABLE = 2, /* ECT(0) */
	ECN_CONGESTED = 3,
};

/* What an envelope says. An IPv4 address is held as an IPv4-mapped GID. */
struct addressing {
	union ibv_gid source;
	union ibv_gid destination;
	uint8_t source_mac[ETH_ALEN];
	uint8_t destination_mac[ETH_ALEN];
	bool tagged;
	uint16_t vlan_tag; /* priority << 13 | VLAN ID */
	uint16_t udp_source_port;
	uint32_t flow_label; /* on the wire for IPv6 only */
	uint8_t traffic_class;
	uint8_t hop_limit;
};

/* The headers of a path, ready but for their lengths and checksum. */
struct envelope {
	uint8_t bytes[ENVELOPE_MAX];
	uint8_t length;
	uint8_t ip_offset;
	uint16_t ip_sum; /* of an IPv4 header whose length is zero */
	bool ipv6;
};

/* Where the parts of a received frame are. */
struct envelope_view {
	const uint8_t *frame;
	const uint8_t *ip;
	const uint8_t *transport;  /* the BTH */
	uint32_t transport_length; /* up to the ICRC */
	bool ipv6;
};

static inline bool gid_is_ipv4(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && be64toh(gid->global.interface_id) >> 32 == 0xffff;
}

static inline bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) ? gid->raw[12] >> 4 == 0xe : gid->raw[0] == 0xff;
}

static inline bool gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return a->global.subnet_prefix == b->global.subnet_prefix &&
	       a->global.interface_id == b->global.interface_id;
}

static inline union ibv_gid gid_from_ipv4(__be32 address)
{
	return (union ibv_gid){.global.interface_id =
				       htobe64(UINT64_C(0xffff) << 32 | be32toh(address))};
}

/* The ECN field ends the traffic class, which IPv6 has four bits further on. */
static inline enum ecn envelope_ecn(const struct envelope_view *view)
{
	return view->ip[1] >> (view->ipv6 ? 4 : 0) & 3;
}

/* From the IP header to the BTH. */
static inline uint32_t ip_and_udp_length(bool ipv6)
{
	return (ipv6 ? 40 : 20) + 8;
}

/* An IP header follows 14 or 18 bytes of Ethernet, so it is never aligned. */
static ALWAYS_INLINE uint16_t get16(const uint8_t *at)
{
	__be16 field;

	memcpy(&field, at, sizeof(field));
	return be16toh(field);
}

static ALWAYS_INLINE uint32_t icrc_stored_at(const uint8_t *at)
{
	uint32_t icrc;

	memcpy(&icrc, at, sizeof(icrc));
	return le32toh(icrc);
}

/* A sum of ones' complement is the same in either byte order, and modulo 0xffff in any width. */
static ALWAYS_INLINE bool ipv4_checksum_matches(const uint8_t *ip)
{
	uint32_t words[5];

	memcpy(words, ip, sizeof(words));
	return ((uint64_t)words[0] + words[1] + words[2] + words[3] + words[4]) % 0xffff == 0;
}

/* For a constant multiple of 4. Where it guesses that a path is rare, GCC would call memcmp(). */
static ALWAYS_INLINE bool same_words(const void *one, const void *other, size_t length)
{
	uint64_t difference = 0;

#pragma GCC unroll 8
	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		uint64_t words[2] = {0};

		memcpy(&words[0], (const uint8_t *)one + at, MIN(length - at, sizeof(uint64_t)));
		memcpy(&words[1], (const uint8_t *)other + at, MIN(length - at, sizeof(uint64_t)));
		difference |= words[0] ^ words[1];
	}
	return !difference;
}

/* Copies of a fixed size, which overlap to cover every length from 42 to 66. */
static ALWAYS_INLINE void envelope_copy(uint8_t *to, const uint8_t *from, size_t length)
{
	memcpy(to, from, 34);
	memcpy(to + length - 32, from + length - 32, 32);
}

/*
 * Whether two frames agree from the Ethernet type or VLAN tag to the UDP ports, but for what
 * changes from packet to packet: lengths, the identification and the checksum. Both reach that far.
 */
static ALWAYS_INLINE bool envelope_same_flow(const uint8_t *ip, const uint8_t *other, bool ipv6)
{
	if (ipv6)
		return same_words(ip - 8, other - 8, 12) && same_words(ip + 6, other + 6, 32) &&
		       same_words(ip + 36, other + 36, 8);
	return same_words(ip - 6, other - 6, 8) && same_words(ip + 6, other + 6, 4) &&
	       same_words(ip + 12, other + 12, 8) && same_words(ip + 20, other + 20, 4);
}

/*
 * Stands in for envelope_open_summed(), if a frame is of the same flow as one that has passed that.
 * `room` is what the frame has from `ip` on, and may have wrapped below 0.
 */
static ALWAYS_INLINE bool envelope_follows(const uint8_t *first_ip, const uint8_t *ip,
					   uint32_t room, bool ipv6, bool summed,
					   uint32_t *transport_length)
{
	const uint32_t around = ip_and_udp_length(ipv6) + ICRC_LENGTH;
	const uint32_t udp = ip_and_udp_length(ipv6) - 8;
	uint32_t udp_length;

	if (unlikely(room - around > UINT16_MAX || !envelope_same_flow(first_ip, ip, ipv6)))
		return false;
	udp_length = get16(ip + udp + 4);
	*transport_length = udp_length - 8 - ICRC_LENGTH;
	return likely(*transport_length <= room - around &&
		      *transport_length >= sizeof(struct bth) && udp_length % 4 == 0 &&
		      (ipv6 ? get16(ip + 4) == udp_length
			    : get16(ip + 2) == udp + udp_length &&
				       (summed || ipv4_checksum_matches(ip))));
}

/*
 * Whether a frame has the very envelope of one that was found good, and is as long. Only an IPv4
 * identification may differ, if the checksum makes up for it.
 */
static ALWAYS_INLINE bool envelope_repeats(const uint8_t *good_ip, const uint8_t *ip, bool ipv6)
{
	if (ipv6)
		return same_words(ip - 8, good_ip - 8, 56);
	if (!same_words(ip - 12, good_ip - 12, 16) || !same_words(ip + 12, good_ip + 12, 16))
		return false;
	return likely(same_words(ip + 4, good_ip + 4, 8)) ||
	       (same_words(ip + 6, good_ip + 6, 4) && ipv4_checksum_matches(ip));
}

void envelope_build(struct envelope *envelope, const struct addressing *addressing);

/*
 * Completes a frame whose `transport_length` bytes of packet already stand at
 * `frame + envelope->length`: writes the headers before them and the ICRC after.
 */
void envelope_seal(const struct envelope *envelope, uint8_t *frame, uint32_t transport_length);

/* The same but for the ICRC, for a packet whose payload lies elsewhere. */
void envelope_write(const struct envelope *envelope, uint8_t *frame, uint32_t transport_length);

/* `summed` says that a NIC has checked the IPv4 header checksum. */
bool envelope_open_summed(struct envelope_view *view, const uint8_t *frame, uint32_t length,
			  bool summed, enum counter *cause);

/* Finds the parts of a frame. If it is no RoCEv2 frame, returns false and the cause. */
static inline bool envelope_open(struct envelope_view *view, const uint8_t *frame, uint32_t length,
				 enum counter *cause)
{
	return envelope_open_summed(view, frame, length, false, cause);
}

bool envelope_icrc_matches(const struct envelope_view *view);

/* Whether the frame goes between the same IP addresses as `envelope`, the other way. */
bool envelope_answers(const struct envelope_view *view, const struct envelope *envelope);

void envelope_read(const struct envelope_view *view, struct addressing *addressing);
void envelope_describe(const struct envelope *envelope, struct addressing *addressing);

/* Sets ECT(0), whatever the traffic class had in those two bits. */
void envelope_enable_ecn(struct envelope *envelope);

/* Sets Congestion Experienced as a switch does. False unless it is an ECN-capable RoCEv2 frame. */
bool envelope_mark_congested(uint8_t *frame, uint32_t length);

/* The envelope of the same path, the other way. */
void envelope_reverse(struct envelope *reversed, const struct envelope *envelope);
