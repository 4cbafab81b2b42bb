/* SPDX-License-Identifier: BSD-3-Clause */
/* The invariant CRC of RoCEv2 (annex A17.3.3): a CRC-32 that skips what routers may change. */
#pragma once

#include "stack/base/compiler.h"

/* One way to compute it. Its lengths are multiples of 4. */
struct icrc_routine {
	const char *name;
	bool (*runs_here)(void);
	uint32_t (*compute)(const uint8_t *ip, uint32_t length, bool ipv6);
	uint32_t (*copy)(uint8_t *ip, uint32_t header_length, bool ipv6, const uint8_t *payload,
			 uint32_t length);
	uint32_t (*extend)(uint32_t icrc, const uint8_t *bytes, uint32_t length);
};

/* From the fastest to the plainest, which runs anywhere; and then NULL. */
extern const struct icrc_routine *const icrc_routines[];
/* The first of them that runs here. */
extern struct icrc_routine icrc_chosen;

/* For the routines. */
extern const struct icrc_routine icrc_avx512, icrc_avx2, icrc_carryless;
/* The CRC of the eight bytes of ones that stand for InfiniBand's local route header. */
#define ICRC_OF_LRH 0x2144df1cU
/* The bits that count as ones, by IP version. The IP header starts at ICRC_MASK_LEAD. */
#define ICRC_MASK_LEAD 64
#define ICRC_MASK_LENGTH 256
extern const uint8_t icrc_masks[2][ICRC_MASK_LEAD + ICRC_MASK_LENGTH];
uint32_t icrc_compute_plainly(const uint8_t *ip, uint32_t length, bool ipv6);
uint32_t icrc_extend_plainly(uint32_t icrc, const uint8_t *bytes, uint32_t length);
uint32_t icrc_copy_padded(uint8_t *ip, uint32_t header_length, bool ipv6, const uint8_t *payload,
			  uint32_t length);

/* `length` runs from the IP header to just before the ICRC, and covers at least the BTH. */
static inline uint32_t icrc_compute(const uint8_t *ip, uint32_t length, bool ipv6)
{
	return likely(length % 4 == 0) ? icrc_chosen.compute(ip, length, ipv6)
				       : icrc_compute_plainly(ip, length, ipv6);
}

/*
 * Copies a payload, and its padding, to the end of the headers at `ip`, and returns the ICRC of the
 * whole. It reads each byte once, so the ICRC is right even if the payload is changing.
 */
static inline uint32_t icrc_copy(uint8_t *ip, uint32_t header_length, bool ipv6,
				 const uint8_t *payload, uint32_t length)
{
	return likely(length % 4 == 0) ? icrc_chosen.copy(ip, header_length, ipv6, payload, length)
				       : icrc_copy_padded(ip, header_length, ipv6, payload, length);
}

/* The ICRC of a packet that goes on with these bytes, from that of its start. */
static inline uint32_t icrc_extend(uint32_t icrc, const uint8_t *bytes, uint32_t length)
{
	return icrc_chosen.extend(icrc, bytes, length);
}
