/* SPDX-License-Identifier: BSD-3-Clause */
/* A checksum of the program's memory, to tell whether it has changed. It may differ by machine. */
#pragma once

#include "stack/mem/guard.h"

#define CHECKSUM_FACTOR UINT64_C(0x9e3779b97f4a7c15) /* odd */
#define CHECKSUM_LONG_BYTES 64

bool checksum_of_long(uintptr_t address, uint32_t length, uint64_t *checksum) NOINLINE;

/* False if the memory is not there. `length` is not 0. */
static ALWAYS_INLINE bool checksum_of(uintptr_t address, uint32_t length, uint64_t *checksum)
{
	uint64_t words[CHECKSUM_LONG_BYTES / sizeof(uint64_t)];
	size_t last = (length - 1) / sizeof(uint64_t);
	uint64_t mixed;

	if (length >= CHECKSUM_LONG_BYTES)
		return checksum_of_long(address, length, checksum);
	words[last] = 0;
	if (!guarded_transfer(TRANSFER_READ, (void *)address, words, length))
		return false;
	mixed = words[last];
	while (last--)
		mixed = (mixed ^ mixed >> 32) * CHECKSUM_FACTOR + words[last];
	*checksum = mixed;
	return true;
}
