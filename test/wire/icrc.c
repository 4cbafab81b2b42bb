/* SPDX-License-Identifier: BSD-3-Clause */
/* Each ICRC routine that this CPU can run, against one that goes bit by bit. */
#include "stack/wire/icrc.h"

#include <criterion/criterion.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/base/link.h"
#include "stack/base/random.h"
#include "stack/wire/headers.h"
#include "test/wire/plain_icrc.h"

#define HEADERS_MAX 96
#define UNTOUCHED 0x5a

static uint8_t message[HEADERS_MAX + FRAME_MAX];

static void draw_message(void)
{
	uint64_t random = 2;

	for (size_t i = 0; i < sizeof(message); i++)
		message[i] = random_next(&random);
}

static void with_each_routine(void (*check)(bool ipv6, uint32_t least))
{
	draw_message();
	for (const struct icrc_routine *const *routine = icrc_routines; *routine; routine++) {
		if (!(*routine)->runs_here())
			continue;
		icrc_chosen = **routine;
		check(false, 40);
		check(true, 60);
	}
}

static void check_computing(bool ipv6, uint32_t least)
{
	CACHE_ALIGNED uint8_t bytes[CACHE_LINE + FRAME_MAX];
	uint32_t expected[FRAME_MAX + 1];

	plain_icrcs(message, FRAME_MAX, ipv6, expected);
	for (uint8_t *ip = bytes; ip < bytes + CACHE_LINE; ip++) {
		memcpy(ip, message, FRAME_MAX);
		/* No packet has the other lengths, which all take one path. */
		for (uint32_t length = least; length <= FRAME_MAX; length += ip == bytes ? 1 : 4) {
			uint32_t head = least + (length - least) % 128;

			if (icrc_compute(ip, length, ipv6) != expected[length] ||
			    icrc_extend(expected[head], ip + head, length - head) !=
				    expected[length])
				cr_assert_fail("%s: %u bytes at %td", icrc_chosen.name, length,
					       ip - bytes);
		}
	}
}

Test(icrc, is_right_at_every_length_and_alignment) {
	with_each_routine(check_computing);
}

static void check_copy(uint8_t *ip, uint32_t headers, bool ipv6, const uint8_t *payload,
		       uint32_t length, uint32_t expected)
{
	uint8_t *end = ip + headers + align_up(length, 4);

	memset(ip - 1, UNTOUCHED, end - ip + 2);
	memcpy(ip, message, headers);
	if (icrc_copy(ip, headers, ipv6, payload, length) != expected || ip[-1] != UNTOUCHED ||
	    *end != UNTOUCHED || memcmp(ip, message, headers + length) != 0)
		cr_assert_fail("%s: %u and %u bytes, from %p to %p", icrc_chosen.name, headers,
			       length, payload, ip);
}

static void check_copying(bool ipv6, uint32_t least)
{
	CACHE_ALIGNED uint8_t to[2 * CACHE_LINE + sizeof(message)];
	CACHE_ALIGNED uint8_t from[CACHE_LINE + sizeof(message)];
	uint32_t expected[sizeof(message) + 1];

	plain_icrcs(message, sizeof(message), ipv6, expected);
	for (uint32_t shift = 0; shift < CACHE_LINE; shift++) {
		uint32_t headers = least + shift % 10 * 4;

		memcpy(from + shift, message + headers, MTU_MAX);
		for (uint32_t length = 0; length <= MTU_MAX; length += 4)
			check_copy(to + 1 + (shift + length / 4) % CACHE_LINE, headers, ipv6,
				   from + shift, length, expected[headers + length]);
	}
	for (uint32_t length = 1; length < MTU_MAX; length += 1 + (length % 4 == 3)) {
		memcpy(from, message, least + length);
		memset(from + least + length, 0, 4);
		check_copy(to + 1, least, ipv6, message + least, length,
			   icrc_compute_plainly(from, least + align_up(length, 4), ipv6));
	}
}

Test(icrc, is_right_while_copying_at_every_length_and_alignment) {
	with_each_routine(check_copying);
}

static void check_edges(bool ipv6, uint32_t least)
{
	size_t page = getpagesize();
	uint8_t *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint32_t expected[512];
	uint8_t to[512];

	cr_assert_eq(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
	plain_icrcs(message, ARRAY_SIZE(expected) - 1, ipv6, expected);
	for (uint32_t length = least; length < 400; length += 4) {
		uint8_t *edges[] = {pages + page, pages + 2 * page - length};

		for (size_t i = 0; i < ARRAY_SIZE(edges); i++) {
			memcpy(edges[i], message, length);
			cr_assert_eq(icrc_compute(edges[i], length, ipv6), expected[length]);
		}
		check_copy(to + 1, least, ipv6, edges[1] + least, length - least, expected[length]);
		memcpy(edges[0], message + least, length);
		check_copy(to + 1, least, ipv6, edges[0], length - least, expected[length]);
	}
	munmap(pages, 3 * page);
}

Test(icrc, reads_nothing_past_either_end) {
	with_each_routine(check_edges);
}
