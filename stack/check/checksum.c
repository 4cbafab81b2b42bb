/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/checksum.h"

#define OTHER_FACTOR UINT64_C(0xbf58476d1ce4e5b9)
/* Below this, folding eight lanes costs more than they save. */
#define WIDEST_FROM_BYTES 4096

struct summing {
	uintptr_t address;
	uint32_t length;
	uint64_t checksum;
};

/*
 * Fletcher's sums, which are faster than a CRC here, in blocks of two vectors. The last block may
 * overlap the one before. In the fold, odd factors lose no bit, and large ones keep small changes
 * from cancelling out.
 */
#define DEFINE_SUM(name, vector_bytes, ...)                                                        \
	static __attribute__((__VA_ARGS__)) void name(void *argument)                              \
	{                                                                                          \
		typedef uint64_t lanes                                                             \
			__attribute__((vector_size(vector_bytes), aligned(1), may_alias));         \
		struct summing *summing = argument;                                                \
		const lanes *block = (const lanes *)summing->address;                              \
		const lanes *last = (const lanes *)(summing->address + summing->length) - 2;       \
		lanes low = last[0];                                                               \
		lanes high = last[1];                                                              \
		lanes weighted_low = {0};                                                          \
		lanes weighted_high = {0};                                                         \
		uint64_t folded = 0;                                                               \
                                                                                                   \
		for (; block < last; block += 2) {                                                 \
			weighted_low += low;                                                       \
			weighted_high += high;                                                     \
			low += block[0];                                                           \
			high += block[1];                                                          \
		}                                                                                  \
		low += (weighted_low << 21) + (weighted_high << 43);                               \
		for (size_t i = 0; i < sizeof(lanes) / sizeof(uint64_t); i++)                      \
			folded = (folded + low[i]) * CHECKSUM_FACTOR + high[i] * OTHER_FACTOR;     \
		summing->checksum = folded;                                                        \
	}

DEFINE_SUM(sum_plain, 32, noinline)
#if defined(__x86_64__)
DEFINE_SUM(sum_avx2, 32, target("avx2"))
DEFINE_SUM(sum_avx512, 64, target("avx512f"))
#endif

static bool sum_long(struct summing *summing)
{
#if defined(__x86_64__)
	if (summing->length >= WIDEST_FROM_BYTES && __builtin_cpu_supports("avx512f"))
		return guarded_call(sum_avx512, summing);
	if (__builtin_cpu_supports("avx2"))
		return guarded_call(sum_avx2, summing);
#endif
	return guarded_call(sum_plain, summing);
}

bool checksum_of_long(uintptr_t address, uint32_t length, uint64_t *checksum)
{
	struct summing summing = {address, length, 0};
	bool read = sum_long(&summing);

	*checksum = summing.checksum;
	return read;
}
