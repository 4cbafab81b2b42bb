/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The choice of a routine, and the plain one. ISA-L cannot mask the headers or copy as it goes, and
 * its call costs more than the CRC of a short packet.
 */
#include "stack/wire/icrc.h"

#include <isa-l/crc.h>
#include <string.h>

#define MASKED_MAX 64
#define AT(offset) [ICRC_MASK_LEAD + (offset)]
/* To a CRC that starts from 0, the local route header is four bytes of ones. */
#define LRH AT(-4) = 0xff, 0xff, 0xff, 0xff

CACHE_ALIGNED const uint8_t icrc_masks[2][ICRC_MASK_LEAD + ICRC_MASK_LENGTH] = {
	/* TOS, TTL, header checksum; UDP checksum; the BTH's congestion byte. */
	{LRH, AT(1) = 0xff, AT(8) = 0xff, AT(10) = 0xff, 0xff, AT(26) = 0xff, 0xff, AT(32) = 0xff},
	/* Traffic class, flow label, hop limit; and the same two. */
	{LRH, 0x0f, 0xff, 0xff, 0xff, AT(7) = 0xff, AT(46) = 0xff, 0xff, AT(52) = 0xff},
};

uint32_t icrc_extend_plainly(uint32_t icrc, const uint8_t *bytes, uint32_t length)
{
	return crc32_gzip_refl(icrc, bytes, length);
}

uint32_t icrc_compute_plainly(const uint8_t *ip, uint32_t length, bool ipv6)
{
	uint32_t head = MIN(length, MASKED_MAX);
	uint8_t masked[MASKED_MAX];

	for (uint32_t i = 0; i < head; i++)
		masked[i] = ip[i] | icrc_masks[ipv6][ICRC_MASK_LEAD + i];
	return crc32_gzip_refl(crc32_gzip_refl(ICRC_OF_LRH, masked, head), ip + head,
			       length - head);
}

uint32_t icrc_copy_padded(uint8_t *ip, uint32_t header_length, bool ipv6, const uint8_t *payload,
			  uint32_t length)
{
	memset(ip + header_length + (length & ~3U), 0, 4);
	memcpy(ip + header_length, payload, length);
	return icrc_chosen.compute(ip, header_length + align_up(length, 4), ipv6);
}

static uint32_t copy_plainly(uint8_t *ip, uint32_t header_length, bool ipv6, const uint8_t *payload,
			     uint32_t length)
{
	memcpy(ip + header_length, payload, length);
	return icrc_compute_plainly(ip, header_length + length, ipv6);
}

static bool runs_anywhere(void)
{
	return true;
}

#define PLAIN                                                                                      \
	{                                                                                          \
		"plain", runs_anywhere, icrc_compute_plainly, copy_plainly, icrc_extend_plainly    \
	}

static const struct icrc_routine plain = PLAIN;
struct icrc_routine icrc_chosen = PLAIN;

const struct icrc_routine *const icrc_routines[] = {
#if defined(__x86_64__)
	&icrc_avx512,	 &icrc_avx2,
#endif
#if defined(__x86_64__) || defined(__aarch64__)
	&icrc_carryless,
#endif
	&plain,		 NULL,
};

/* Before any thread of ours can have started. */
__attribute__((constructor(101))) static void choose_routine(void)
{
	const struct icrc_routine *const *routine = icrc_routines;

#if defined(__x86_64__)
	__builtin_cpu_init();
#endif
	while (*routine != &plain && !(*routine)->runs_here())
		routine++;
	icrc_chosen = **routine;
}
