/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/call_sites.h"

#include <criterion/criterion.h>

#include "stack/base/compiler.h"

#define CODE(bytes) bytes, sizeof(bytes) - 1

static const struct {
	const char *what;
	bool may_read;
	const char *code;
	size_t length;
} samples[] = {
#if defined(__x86_64__)
	{"read", true, CODE("\x31\xc0\x0f\x05")},
	{"recvfrom", true, CODE("\xb8\x2d\0\0\0\x45\x31\xc0\x48\x8b\x74\x24\x10\x0f\x05")},
	{"a caller's number", true, CODE("\xbf\x01\0\0\0\xc3\x48\x89\xf8\x48\x89\xf7\x0f\x05")},
	{"a number in memory", true, CODE("\x48\x8b\x45\xf8\x0f\x05")},
	{"read, by a register that was in use", true,
	 CODE("\xba\x03\0\0\0\x31\xd2\x89\xd0\x0f\x05")},
	{"write", false, CODE("\x31\xc0\xb8\x01\0\0\0\x45\x31\xc0\x0f\x05")},
	{"futex, in a loop", false, CODE("\x41\xb8\xca\0\0\0\xeb\x00\x44\x89\xc0\x0f\x05")},
	{"the distance of a call", false, CODE("\x31\xc0\xe8\x0f\x05\0\0")},
	{"part of an address", false, CODE("\x31\xc0\x48\x8d\x35\x0f\x05\0\0")},
#else
	{"read", true, CODE("\xe8\x07\x80\xd2\x01\0\0\xd4")},
	{"a caller's number", true, CODE("\x08\x08\x80\xd2\xe8\x03\x00\xaa\x01\0\0\xd4")},
	{"write", false, CODE("\x08\x08\x80\xd2\x01\0\0\xd4")},
#endif
};

Test(call_sites, a_read_is_told_from_other_calls_and_from_bytes_that_look_like_one) {
	for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
		for (size_t before = 0; before < 64; before += 4) {
			uint8_t code[128] = {0};

			memcpy(code + before, samples[i].code, samples[i].length);
			cr_assert_eq(code_may_read(code, code + before + samples[i].length),
				     samples[i].may_read, "%s", samples[i].what);
			cr_assert_eq(code_may_read(code, code + sizeof(code)), samples[i].may_read,
				     "%s", samples[i].what);
		}
	}
}

#if defined(__x86_64__)
#define MAP "\xb8\x09\0\0\0\x0f\x05"
#define UNMAP "\x48\xc7\xc0\x0b\0\0\0\x0f\x05"
#define SET_ACTION "\xb8\x0d\0\0\0\x0f\x05"
#define ANY_CALL "\x48\x89\xf8\x4d\x89\xc2\x4d\x89\xc8\x0f\x05"
#else
#define MAP "\xc8\x1b\x80\xd2\x01\0\0\xd4"
#define UNMAP "\xe8\x1a\x80\xd2\x01\0\0\xd4"
#define SET_ACTION "\xc8\x10\x80\xd2\x01\0\0\xd4"
#define ANY_CALL "\xe8\x03\x00\xaa\x01\0\0\xd4"
#endif

static void check(const char *bytes, size_t length, bool remaps, bool changes_signals)
{
	const uint8_t *code = (const uint8_t *)bytes;

	cr_assert_eq(code_remaps(code, code + length), remaps);
	cr_assert_eq(code_changes_signals(code, code + length), changes_signals);
}

Test(call_sites, so_are_remapping_and_a_change_of_signals) {
	check(CODE(MAP), false, false);
	check(CODE(UNMAP), false, false);
	check(CODE(MAP UNMAP), true, false);
	check(CODE(SET_ACTION), false, true);
	check(CODE(ANY_CALL), true, true);
#if defined(__x86_64__)
	check(CODE("\x48\x89\xf8\x48\x89\xf7\x0f\x05"), false, false);
#endif
}
