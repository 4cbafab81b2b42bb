/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The steps of a CRC-32 by carry-less multiplication, on x86-64 and arm64. A remainder of 16 bytes
 * is carried forward over the message, and reduced to 4 at the end. Bits are reflected throughout.
 */
#pragma once

#include <string.h>

#include "stack/wire/icrc.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define CARRYLESS __attribute__((target("pclmul,sse4.1")))
#else
#include <arm_neon.h>
#define CARRYLESS __attribute__((target("+crypto")))
#endif

typedef uint64_t lane128 __attribute__((vector_size(16)));

/* To go n bits forward, the halves are multiplied by x^(n + 32) and x^(n - 32), modulo P. */
static const lane128 forward_by_words[17] = {
	{0, 0},
	{0x163cd6124, 0x100000000},
	{0x0ccaa009e, 0x1db710640},
	{0x140d44a2e, 0x163cd6124},
	{0x1751997d0, 0x0ccaa009e},
	{0x065673b46, 0x140d44a2e},
	{0x15a546366, 0x1751997d0},
	{0x1dac4fb5c, 0x065673b46},
	{0x0f1da05aa, 0x15a546366},
	{0x14e01d2d4, 0x1dac4fb5c},
	{0x174359406, 0x0f1da05aa},
	{0x02a283862, 0x14e01d2d4},
	{0x03db1ecdc, 0x174359406},
	{0x1b2bdfa4c, 0x02a283862},
	{0x1c6e41596, 0x03db1ecdc},
	{0x111a288ce, 0x1b2bdfa4c},
	{0x154442bd4, 0x1c6e41596},
};
#define FORWARD(bytes) (forward_by_words[(bytes) / 4])
#define FORWARD_128 ((lane128){0x1e88ef372, 0x14a7fe880})
#define FORWARD_192 ((lane128){0x1821d8bc0, 0x12e958ac4})
#define FORWARD_256 ((lane128){0x11542778a, 0x1322d1430})
/* x^95 / P, and P. */
#define BARRETT ((lane128){0xb4e5b025f7011641, 0x1db710641})

static ALWAYS_INLINE lane128 lane_load(const uint8_t *at)
{
	lane128 bytes;

	memcpy(&bytes, at, sizeof(bytes));
	return bytes;
}

#if defined(__x86_64__)
#define MULTIPLY(a, half_of_a, b, half_of_b)                                                       \
	((lane128)_mm_clmulepi64_si128((__m128i)(a), (__m128i)(b), (half_of_a) | (half_of_b) << 4))
#else
#define MULTIPLY(a, half_of_a, b, half_of_b) ((lane128)vmull_p64((a)[half_of_a], (b)[half_of_b]))
#endif

static ALWAYS_INLINE CARRYLESS lane128 lane_fold(lane128 remainder, lane128 forward)
{
	return MULTIPLY(remainder, 0, forward, 0) ^ MULTIPLY(remainder, 1, forward, 1);
}

/* The finished CRC, from a remainder that has been carried 8 bytes past the end of the message. */
static ALWAYS_INLINE CARRYLESS uint32_t lane_reduce(lane128 remainder)
{
	lane128 quotient = MULTIPLY(remainder, 0, BARRETT, 0);

	return ~(uint32_t)(MULTIPLY(quotient, 0, BARRETT, 1) ^ remainder)[1];
}
