/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ICRC with PCLMULQDQ or NEON, and with AVX2's wider multiplication. The headers and any odd
 * start of the payload go 16 bytes at a time, and the rest in strides of several remainders.
 */
#include "stack/wire/icrc.h"

#if defined(__x86_64__) || defined(__aarch64__)
#include <sys/auxv.h>

#include "stack/wire/folding.h"

#define STRIDE 128U
#define VARIANT_BYTES 64U

/* Both add `carried` to the first 16 bytes, copy unless `to` is NULL, and give the remainder. */
typedef lane128 stride_loop(lane128 carried, uint8_t *to, const uint8_t *from, uint32_t length);

static ALWAYS_INLINE lane128 take_lane(uint8_t *to, const uint8_t *from, size_t at)
{
	lane128 bytes = lane_load(from + at);

	/* The compiler must not load it again. */
	atomic_signal_fence(memory_order_seq_cst);
	if (to)
		memcpy(to + at, &bytes, sizeof(bytes));
	return bytes;
}

static ALWAYS_INLINE CARRYLESS lane128 fold_lanes(lane128 carried, uint8_t *to, const uint8_t *from,
						  uint32_t length)
{
	lane128 lanes[STRIDE / sizeof(lane128)];

	for (size_t i = 0; i < ARRAY_SIZE(lanes); i++)
		lanes[i] = take_lane(to, from, i * sizeof(*lanes));
	lanes[0] ^= carried;
	for (size_t at = STRIDE; at < length; at += STRIDE)
		for (size_t i = 0; i < ARRAY_SIZE(lanes); i++)
			lanes[i] = lane_fold(lanes[i], FORWARD_128) ^
				   take_lane(to, from, at + i * sizeof(*lanes));
	for (size_t i = 0; i < 4; i++)
		lanes[i] = lane_fold(lanes[i], FORWARD(64)) ^ lanes[i + 4];
	return lane_fold(lanes[0], FORWARD(48)) ^ lane_fold(lanes[1], FORWARD(32)) ^
	       lane_fold(lanes[2], FORWARD(16)) ^ lanes[3];
}

/* The odd words come first, in a lane whose rest is zero and is overlapped by the next. */
static ALWAYS_INLINE CARRYLESS lane128 fold_masked(const uint8_t *ip, uint32_t length, bool ipv6)
{
	static const uint32_t leading_ones[8] = {~0U, ~0U, ~0U, ~0U};
	const uint8_t *mask = icrc_masks[ipv6] + ICRC_MASK_LEAD;
	size_t at = (length - 1) % 16 + 1;
	lane128 remainder = ((lane_load(ip) | lane_load(mask)) ^ (lane128){~ICRC_OF_LRH}) &
			    lane_load((const uint8_t *)leading_ones + 16 - at);

	remainder = lane_fold(remainder, FORWARD(at)) ^ (lane_load(ip + at) | lane_load(mask + at));
	for (at += 16; at < length; at += 16)
		remainder = lane_fold(remainder, FORWARD(16)) ^
			    (lane_load(ip + at) | lane_load(mask + at));
	return remainder;
}

static ALWAYS_INLINE CARRYLESS uint32_t finish(lane128 remainder)
{
	return lane_reduce(lane_fold(remainder, FORWARD(8)));
}

static ALWAYS_INLINE CARRYLESS uint32_t compute_with(stride_loop *loop, const uint8_t *ip,
						     uint32_t length, bool ipv6)
{
	uint32_t head = VARIANT_BYTES + (length - VARIANT_BYTES) % STRIDE;

	if (length < VARIANT_BYTES + STRIDE)
		return finish(fold_masked(ip, length, ipv6));
	return finish(loop(lane_fold(fold_masked(ip, head, ipv6), FORWARD(16)), NULL, ip + head,
			   length - head));
}

static ALWAYS_INLINE CARRYLESS uint32_t copy_with(stride_loop *loop, uint8_t *ip,
						  uint32_t header_length, bool ipv6,
						  const uint8_t *payload, uint32_t length)
{
	uint32_t odd = length % STRIDE;
	uint8_t *to = ip + header_length;
	lane128 remainder;

	if (odd)
		memcpy(to, payload, odd);
	remainder = fold_masked(ip, header_length + odd, ipv6);
	if (length > odd)
		remainder = loop(lane_fold(remainder, FORWARD(16)), to + odd, payload + odd,
				 length - odd);
	return finish(remainder);
}

static CARRYLESS uint32_t compute_by_lanes(const uint8_t *ip, uint32_t length, bool ipv6)
{
	return compute_with(fold_lanes, ip, length, ipv6);
}

static CARRYLESS __attribute__((nonnull)) uint32_t copy_by_lanes(uint8_t *ip,
								 uint32_t header_length, bool ipv6,
								 const uint8_t *payload,
								 uint32_t length)
{
	return copy_with(fold_lanes, ip, header_length, ipv6, payload, length);
}

static bool has_carryless(void)
{
#if defined(__x86_64__)
	return __builtin_cpu_supports("pclmul") && __builtin_cpu_supports("sse4.1");
#else
	return getauxval(AT_HWCAP) & HWCAP_PMULL;
#endif
}

const struct icrc_routine icrc_carryless = {"PCLMULQDQ or NEON", has_carryless, compute_by_lanes,
					    copy_by_lanes, icrc_extend_plainly};
#endif

#if defined(__x86_64__)
#define AVX2 __attribute__((target("pclmul,vpclmulqdq,avx2")))

static ALWAYS_INLINE AVX2 __m256i take_pair(uint8_t *to, const uint8_t *from, size_t at)
{
	__m256i bytes = _mm256_loadu_si256((const __m256i *)(from + at));

	atomic_signal_fence(memory_order_seq_cst);
	if (to)
		_mm256_storeu_si256((__m256i *)(to + at), bytes);
	return bytes;
}

static ALWAYS_INLINE AVX2 __m256i fold_pair(__m256i remainders, lane128 forward)
{
	__m256i both = _mm256_broadcastsi128_si256((__m128i)forward);

	return _mm256_clmulepi64_epi128(remainders, both, 0x00) ^
	       _mm256_clmulepi64_epi128(remainders, both, 0x11);
}

static ALWAYS_INLINE AVX2 lane128 fold_pairs(lane128 carried, uint8_t *to, const uint8_t *from,
					     uint32_t length)
{
	__m256i pairs[STRIDE / sizeof(__m256i)];
	__m256i all;

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		pairs[i] = take_pair(to, from, i * sizeof(*pairs));
	pairs[0] ^= _mm256_zextsi128_si256((__m128i)carried);
	for (size_t at = STRIDE; at < length; at += STRIDE)
		for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
			pairs[i] = fold_pair(pairs[i], FORWARD_128) ^
				   take_pair(to, from, at + i * sizeof(*pairs));
	all = fold_pair(fold_pair(pairs[0], FORWARD(64)) ^ pairs[2], FORWARD(32)) ^
	      fold_pair(pairs[1], FORWARD(64)) ^ pairs[3];
	return lane_fold((lane128)_mm256_castsi256_si128(all), FORWARD(16)) ^
	       (lane128)_mm256_extracti128_si256(all, 1);
}

static AVX2 uint32_t compute_by_pairs(const uint8_t *ip, uint32_t length, bool ipv6)
{
	return compute_with(fold_pairs, ip, length, ipv6);
}

static AVX2 __attribute__((nonnull)) uint32_t copy_by_pairs(uint8_t *ip, uint32_t header_length,
							    bool ipv6, const uint8_t *payload,
							    uint32_t length)
{
	return copy_with(fold_pairs, ip, header_length, ipv6, payload, length);
}

/* ISA-L multiplies this widely only with AVX-512, which Zen 3 and Alder Lake lack. */
static AVX2 uint32_t extend_by_pairs(uint32_t icrc, const uint8_t *bytes, uint32_t length)
{
	if (!length || length % STRIDE)
		return icrc_extend_plainly(icrc, bytes, length);
	return finish(fold_pairs((lane128){~icrc}, NULL, bytes, length));
}

static bool has_avx2(void)
{
	return __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2");
}

const struct icrc_routine icrc_avx2 = {"AVX2", has_avx2, compute_by_pairs, copy_by_pairs,
				       extend_by_pairs};
#endif
