/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ICRC with AVX-512, in blocks of 64 bytes. Zeros in front change no CRC, so a part that is
 * shorter than a block comes first, and is loaded under a mask into the block's end.
 */
#include "stack/wire/icrc.h"

#if defined(__x86_64__)
#include "stack/wire/folding.h"

#define AVX512 __attribute__((target("pclmul,vpclmulqdq,avx512f,avx512vl")))
#define BLOCK ((size_t)64)
#define XOR_OF_THREE 0x96

static ALWAYS_INLINE AVX512 __m512i fold_by(__m512i remainders, __m512i forward, __m512i next)
{
	return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(remainders, forward, 0x00),
					 _mm512_clmulepi64_epi128(remainders, forward, 0x11), next,
					 XOR_OF_THREE);
}

static ALWAYS_INLINE AVX512 __m512i fold_block(__m512i remainders, lane128 forward, __m512i next)
{
	return fold_by(remainders, _mm512_broadcast_i32x4((__m128i)forward), next);
}

static ALWAYS_INLINE AVX512 __m512i take_block(uint8_t *to, const uint8_t *from, size_t at)
{
	__m512i bytes = _mm512_loadu_si512(from + at);

	if (to) {
		/* The compiler must not load it again. */
		__asm__("" : "+v"(bytes));
		_mm512_storeu_si512(to + at, bytes);
	}
	return bytes;
}

/* Goes on over whole blocks, and copies them unless `to` is NULL. */
static ALWAYS_INLINE AVX512 __m512i fold_blocks(__m512i first, uint8_t *to, const uint8_t *from,
						size_t at, size_t end)
{
	if (end - at >= 4 * BLOCK) {
		__m512i second = take_block(to, from, at);
		__m512i third = take_block(to, from, at + BLOCK);
		__m512i fourth = take_block(to, from, at + 2 * BLOCK);

		for (at += 3 * BLOCK; at + 4 * BLOCK <= end; at += 4 * BLOCK) {
			first = fold_block(first, FORWARD_256, take_block(to, from, at));
			second = fold_block(second, FORWARD_256, take_block(to, from, at + BLOCK));
			third = fold_block(third, FORWARD_256,
					   take_block(to, from, at + 2 * BLOCK));
			fourth = fold_block(fourth, FORWARD_256,
					    take_block(to, from, at + 3 * BLOCK));
		}
		first = fold_block(
			first, FORWARD_192,
			fold_block(second, FORWARD_128, fold_block(third, FORWARD(64), fourth)));
	}
#pragma GCC unroll 1
	for (; at < end; at += BLOCK)
		first = fold_block(first, FORWARD(64), take_block(to, from, at));
	return first;
}

/* The last `length` bytes of a block, as a mask of words. */
static ALWAYS_INLINE __mmask16 last_words(size_t length)
{
	static const uint32_t masks[] = {0x0000, 0x8000, 0xc000, 0xe000, 0xf000, 0xf800,
					 0xfc00, 0xfe00, 0xff00, 0xff80, 0xffc0, 0xffe0,
					 0xfff0, 0xfff8, 0xfffc, 0xfffe};

	return *(const uint16_t *)((const uint8_t *)masks + length);
}

/* Folds the one or two blocks that hold the variant fields, and says where they end. */
static ALWAYS_INLINE AVX512 __m512i fold_headers(const uint8_t *ip, size_t length, bool ipv6,
						 size_t *end)
{
	const uint8_t *mask = (ipv6 ? icrc_masks[1] : icrc_masks[0]) + ICRC_MASK_LEAD;
	size_t odd = length % BLOCK;
	__m512i remainders = _mm512_maskz_loadu_epi32(last_words(odd), ip + odd - BLOCK) |
			     _mm512_loadu_si512(mask + odd - BLOCK);

	*end = odd;
	if (odd == length)
		return remainders;
	*end += BLOCK;
	return fold_block(remainders, FORWARD(64),
			  _mm512_loadu_si512(ip + odd) | _mm512_loadu_si512(mask + odd));
}

static ALWAYS_INLINE AVX512 uint32_t finish_block(__m512i remainders)
{
	const __m512i forward = {FORWARD(56)[0], FORWARD(56)[1], FORWARD(40)[0], FORWARD(40)[1],
				 FORWARD(24)[0], FORWARD(24)[1], FORWARD(8)[0],	 FORWARD(8)[1]};
	__m512i four = _mm512_clmulepi64_epi128(remainders, forward, 0x00) ^
		       _mm512_clmulepi64_epi128(remainders, forward, 0x11);
	__m256i two = _mm512_castsi512_si256(four) ^ _mm512_extracti64x4_epi64(four, 1);

	return lane_reduce(
		(lane128)(_mm256_castsi256_si128(two) ^ _mm256_extracti128_si256(two, 1)));
}

static AVX512 uint32_t compute_by_blocks(const uint8_t *ip, uint32_t length, bool ipv6)
{
	size_t at;
	__m512i remainders = fold_headers(ip, length, ipv6, &at);

	if (length >= 2 * BLOCK)
		remainders = fold_blocks(remainders, NULL, ip, at, length);
	return finish_block(remainders);
}

static AVX512 uint32_t extend_by_blocks(uint32_t icrc, const uint8_t *bytes, uint32_t length)
{
	if (!length || length % BLOCK)
		return icrc_extend_plainly(icrc, bytes, length);
	return finish_block(fold_blocks(_mm512_loadu_si512(bytes) ^ (__m512i){~icrc}, NULL, bytes,
					BLOCK, length));
}

/* The headers are shorter than two blocks. It leaves the payload's whole blocks to its caller. */
static ALWAYS_INLINE AVX512 __m512i copy_start(uint8_t *ip, size_t header_length, bool ipv6,
					       const uint8_t *payload, size_t odd)
{
	size_t end;
	__m512i remainders = fold_headers(ip, header_length, ipv6, &end);
	__m512i bytes;

	if (!odd)
		return remainders;
	bytes = _mm512_maskz_loadu_epi32(last_words(odd), payload + odd - BLOCK);
	__asm__("" : "+v"(bytes));
	_mm512_mask_storeu_epi32(ip + header_length + odd - BLOCK, last_words(odd), bytes);
	return fold_block(remainders, FORWARD(odd), bytes);
}

/* Out of line, so that a short payload saves no registers. */
static NOINLINE AVX512 uint32_t copy_long(uint8_t *ip, uint32_t header_length, bool ipv6,
					  const uint8_t *payload, uint32_t length)
{
	uint8_t *to = ip + header_length;

	if (!to)
		__builtin_unreachable();
	return finish_block(
		fold_blocks(copy_start(ip, header_length, ipv6, payload, length % BLOCK), to,
			    payload, length % BLOCK, length));
}

static AVX512 uint32_t copy_by_blocks(uint8_t *ip, uint32_t header_length, bool ipv6,
				      const uint8_t *payload, uint32_t length)
{
	if (length > BLOCK)
		return copy_long(ip, header_length, ipv6, payload, length);
	if (length < BLOCK)
		return finish_block(copy_start(ip, header_length, ipv6, payload, length));
	return finish_block(fold_block(copy_start(ip, header_length, ipv6, payload, 0), FORWARD(64),
				       take_block(ip + header_length, payload, 0)));
}

static bool has_avx512(void)
{
	return __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx512vl");
}

const struct icrc_routine icrc_avx512 = {"AVX-512", has_avx512, compute_by_blocks, copy_by_blocks,
					 extend_by_blocks};
#endif
