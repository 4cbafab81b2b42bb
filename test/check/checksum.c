/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/checksum.h"

#include <criterion/criterion.h>

#include "stack/base/random.h"

static uint8_t bytes[9000];

static uint64_t sum(size_t start, uint32_t length)
{
	uint64_t checksum;

	cr_assert(checksum_of((uintptr_t)&bytes[start], length, &checksum));
	return checksum;
}

Test(checksum, each_byte_inside_counts_and_none_outside) {
	static const uint32_t lengths[] = {1, 8, 63, 64, 65, 200, 4095, 4096, 4097, 8190};
	uint64_t random = 1;

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		size_t start = 1 + random_below(&random, 64);

		for (size_t at = start - 1; at <= start + lengths[i]; at++) {
			uint64_t before = sum(start, lengths[i]);

			bytes[at] ^= (uint8_t)(1 << random_below(&random, 8));
			cr_assert((sum(start, lengths[i]) != before) ==
				  (at >= start && at < start + lengths[i]));
		}
	}
}
