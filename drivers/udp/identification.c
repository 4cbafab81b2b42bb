/* SPDX-License-Identifier: BSD-3-Clause */
/* Polynomials are held as the CRC holds them: the top bit is x^0. */
#include "drivers/udp/identification.h"

#include <byteswap.h>
#include <pthread.h>

#include "stack/base/link.h"

#define POLYNOMIAL 0xedb88320U
#define ONE 0x80000000U
/* How many 32-bit words the ICRC covers from each field on, less those of the UDP payload. */
#define WORDS_FROM_IDENTIFICATION 5
#define WORDS_FROM_PORT 1
#define WORDS_MAX (FRAME_MAX / 4 + WORDS_FROM_IDENTIFICATION)

/* x^(32n), which carries a change over n words; and its inverse. */
static uint32_t forward[WORDS_MAX + 1];
static uint32_t backward[WORDS_MAX + 1];

static uint32_t times_x(uint32_t value)
{
	return value >> 1 ^ (-(value & 1) & POLYNOMIAL);
}

static uint32_t over_x(uint32_t value)
{
	return value & ONE ? (value ^ POLYNOMIAL) << 1 | 1 : value << 1;
}

static uint32_t multiply(uint32_t left, uint32_t right)
{
	uint32_t product = 0;

	for (; left; left <<= 1, right = times_x(right))
		product ^= -(left >> 31) & right;
	return product;
}

static void fill_powers(void)
{
	uint32_t up = ONE;
	uint32_t down = ONE;

	for (size_t words = 0; words <= WORDS_MAX; words++) {
		forward[words] = up;
		backward[words] = down;
		for (int bit = 0; bit < 32; bit++) {
			up = times_x(up);
			down = over_x(down);
		}
	}
}

void identification_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_powers);
}

/* Both fields are big-endian, and start a word. */
static uint32_t change_for(uint16_t bits, uint32_t words)
{
	return multiply(bswap_16(bits), forward[words]);
}

void identification_tabulate(struct identification_table *table, uint32_t length)
{
	uint32_t change = change_for(1, length / 4 + WORDS_FROM_IDENTIFICATION);

	table->length = length;
	for (unsigned int bit = 1; bit < TRAIN_PACKETS_MAX; bit *= 2, change = over_x(change))
		for (unsigned int lower = 0; lower < bit; lower++)
			table->changes[bit + lower] = change ^ table->changes[lower];
}

uint32_t icrc_change_for_port(uint16_t from, uint16_t to, uint32_t length)
{
	return change_for(from ^ to, length / 4 + WORDS_FROM_PORT);
}

uint32_t identification_solve(uint32_t icrc_change, uint32_t length)
{
	return bswap_32(multiply(icrc_change, backward[length / 4 + WORDS_FROM_IDENTIFICATION]));
}
