/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ICRC with AVX-512, in blocks of 64 bytes. Zeros in front change no CRC, so a part that is
 * shorter than a block comes first, and is loaded under a mask into the block's end.
 */
#include "stack/wire/icrc.h"

#if defined(__x86_64__)
#include "stack/wire/folding.h"

#define AVX512 __attribute__((target("pclmul,vpclmulqdq,avx512f,avx512vl,bmi2")))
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
			third = fold_block(third, FORWARD_256, take_block(to, from, at + 2 * BLOCK));
			fourth = fold_block(fourth, FORWARD_256, take_block(to, from, at + 3 * BLOCK));
		}
		first = fold_block(first, FORWARD_192,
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
	return (__mmask16)(0xffff0000U >> length / 4);
}

/* Folds the one or two blocks that hold the variant fields, and says where they end. */
static ALWAYS_INLINE AVX512 __m512i fold_headers(const uint8_t *ip, size_t length, bool ipv6,
						 size_t *end)
{
	const uint8_t *mask = icrc_masks[ipv6] + ICRC_MASK_LEAD;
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

	return lane_reduce((lane128)(_mm256_castsi256_si128(two) ^ _mm256_extracti128_si256(two, 1)));
}

static AVX512 uint32_t compute_by_blocks(const uint8_t *ip, uint32_t length, bool ipv6)
{
	size_t at;
	__m512i remainders = fold_headers(ip, length, ipv6, &at);

	return finish_block(fold_blocks(remainders, NULL, ip, at, length));
}

/* The headers are shorter than two blocks. */
static AVX512 __attribute__((nonnull)) uint32_t copy_by_blocks(uint8_t *ip, uint32_t header_length, bool ipv6,
				      const uint8_t *payload, uint32_t length)
{
	size_t odd = length % BLOCK;
	size_t end;
	__m512i remainders = fold_headers(ip, header_length, ipv6, &end);
	uint8_t *to = ip + header_length;

	if (!to)
		__builtin_unreachable();
	if (odd) {
		__m512i bytes = _mm512_maskz_loadu_epi32(last_words(odd), payload + odd - BLOCK);

		__asm__("" : "+v"(bytes));
		_mm512_mask_storeu_epi32(to + odd - BLOCK, last_words(odd), bytes);
		remainders = fold_block(remainders, FORWARD(odd), bytes);
	}
	return finish_block(fold_blocks(remainders, to, payload, odd, length));
}

static bool has_avx512(void)
{
	return __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx512vl") &&
	       __builtin_cpu_supports("bmi2");
}

const struct icrc_routine icrc_avx512 = {"AVX-512", has_avx512, compute_by_blocks, copy_by_blocks,
					 icrc_extend_plainly};
#endif
