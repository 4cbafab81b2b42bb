/* SPDX-License-Identifier: BSD-3-Clause */
/* The ICRC bit by bit, from the words of the annex. */
#pragma once

#include "stack/base/compiler.h"

static inline uint32_t plain_step(uint32_t crc, uint8_t byte)
{
	for (int bit = 0; bit < 8; bit++)
		crc = crc >> 1 ^ ((crc ^ byte >> bit) & 1 ? 0xedb88320 : 0);
	return crc;
}

static inline uint8_t plain_variant_bits(size_t at, bool ipv6)
{
	size_t udp = ipv6 ? 40 : 20;

	if (at == 1 || at == udp + 6 || at == udp + 7 || at == udp + 12)
		return 0xff;
	if (ipv6)
		return at == 0 ? 0x0f : at == 2 || at == 3 || at == 7 ? 0xff : 0;
	return at == 8 || at == 10 || at == 11 ? 0xff : 0;
}

/* `icrcs[n]` is that of the first n bytes, for n from 1 to `length`. */
static inline void plain_icrcs(const uint8_t *ip, size_t length, bool ipv6, uint32_t *icrcs)
{
	uint32_t crc = UINT32_MAX;

	for (int i = 0; i < 8; i++)
		crc = plain_step(crc, 0xff);
	for (size_t at = 0; at < length; at++) {
		crc = plain_step(crc, ip[at] | plain_variant_bits(at, ipv6));
		icrcs[at + 1] = ~crc;
	}
}
