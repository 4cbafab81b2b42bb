/* SPDX-License-Identifier: BSD-3-Clause */
/* The ICRC's arithmetic, against computing it over the headers that were really sent. */
#include "drivers/udp/checker.h"

#include <criterion/criterion.h>
#include <netinet/ip.h>

#include "stack/base/link.h"
#include "stack/base/log.h"
#include "stack/base/random.h"
#include "stack/net/address.h"
#include "stack/wire/icrc.h"

#define PORT 0xc123
#define LENGTH 1040

static uint64_t seed = 1;
static struct checker checker;
static struct envelope envelope;
static uint8_t buffer[ENVELOPE_MAX + FRAME_MAX];
static uint8_t *const packet = buffer + ENVELOPE_MAX;

static void address(const char *source, const char *destination, uint16_t port)
{
	struct addressing addressing = {.udp_source_port = port, .hop_limit = 64};

	gid_parse(&addressing.source, source);
	gid_parse(&addressing.destination, destination);
	envelope_build(&envelope, &addressing);
	checker_meet(&checker, &addressing.source, port);
}

static void set_up(void)
{
	log_threshold = LOG_LEVEL_QUIET;
	identification_prepare();
	for (size_t i = 0; i < sizeof(buffer); i++)
		buffer[i] = random_next(&seed);
	address("192.0.2.1", "192.0.2.2", PORT);
}

TestSuite(checker, .init = set_up);

/* Seals the packet as a sender does who knows its own header. Returns the ICRC. */
static uint32_t seal(uint32_t length, struct unseen_fields fields)
{
	uint8_t frame[FRAME_MAX];
	uint8_t *ip = frame + envelope.ip_offset;
	uint32_t icrc;

	memcpy(frame + envelope.length, packet, length);
	envelope_write(&envelope, frame, length - ICRC_LENGTH);
	if (!envelope.ipv6)
		unseen_fields_restore(ip, fields);
	cr_assert(envelope_open(&(struct envelope_view){0}, frame, envelope.length + length,
				&(enum counter){0}));
	icrc = icrc_compute(ip, frame + envelope.length + length - ICRC_LENGTH - ip, envelope.ipv6);
	memcpy(packet + length - ICRC_LENGTH, &(uint32_t){htole32(icrc)}, ICRC_LENGTH);
	return icrc;
}

static uint32_t seal_as(uint32_t length, uint16_t identification)
{
	return seal(length, (struct unseen_fields){.identification = identification});
}

static bool passes(uint32_t length)
{
	return checker_passes(&checker, &envelope, packet, length, 0, &(struct unseen_fields){0});
}

static void count_from_zero(void)
{
	for (int train = 0; train < 4; train++) {
		seal_as(LENGTH, 0);
		cr_assert(passes(LENGTH));
	}
}

Test(checker, a_sender_can_mend_every_length_for_its_place_and_port) {
	for (uint32_t length = 16; length <= FRAME_MAX - ENVELOPE_MAX; length += 4) {
		uint16_t place = random_below(&seed, TRAIN_PACKETS_MAX);
		uint16_t port = random_next(&seed);
		struct identification_table table = {0};
		uint32_t icrc;

		address("192.0.2.1", "192.0.2.2", PORT);
		icrc = seal_as(length, 0) ^ icrc_change_for_port(PORT, port, length);
		identification_tabulate(&table, length);
		address("192.0.2.1", "192.0.2.2", port);
		cr_assert_eq(icrc ^ table.changes[place], seal_as(length, place));

		address("2001:db8::1", "2001:db8::2", PORT);
		icrc = seal_as(length, 0) ^ icrc_change_for_port(PORT, port, length);
		address("2001:db8::1", "2001:db8::2", port);
		cr_assert_eq(icrc, seal_as(length, 0));
	}
}

Test(checker, any_identification_is_found_and_the_bytes_before_are_kept) {
	uint8_t before[ENVELOPE_MAX];

	memcpy(before, buffer, sizeof(before));
	for (uint32_t length = 16; length <= FRAME_MAX - ENVELOPE_MAX; length += 4) {
		struct unseen_fields sent = {1 + random_below(&seed, UINT16_MAX), length % 12 == 0};
		struct unseen_fields found;

		seal(length, sent);
		cr_assert(checker_passes(&checker, &envelope, packet, length, 0, &found));
		cr_assert_eq(found.identification, sent.identification);
		cr_assert_eq(found.may_fragment, sent.may_fragment);
	}
	cr_assert_arr_eq(before, buffer, sizeof(before));
}

Test(checker, no_flipped_bit_passes_from_a_sender_that_counts_from_zero) {
	/* The BTH's fifth byte is not covered. */
	for (uint32_t bit = 5 * 8; bit < LENGTH * 8; bit++) {
		count_from_zero();
		packet[bit / 8] ^= 1U << bit % 8;
		cr_assert(!passes(LENGTH), "bit %u", bit);
		packet[bit / 8] ^= 1U << bit % 8;
	}
}

Test(checker, a_sender_that_changes_its_habit_loses_two_packets) {
	unsigned int lost = 0;

	count_from_zero();
	for (uint16_t identification = 1000; identification < 2000; identification += 100) {
		seal_as(LENGTH, identification);
		lost += !passes(LENGTH);
	}
	cr_assert_eq(lost, 2);
}

Test(checker, a_sender_whose_count_wraps_and_skips_loses_nothing) {
	for (uint32_t count = 0; count < 4 << 16; count += 1024) {
		seal_as(LENGTH, count);
		cr_assert(passes(LENGTH), "at %u", count);
	}
}

Test(checker, runts_and_odd_lengths_fail) {
	cr_assert(!passes(0) && !passes(12));
	seal_as(18, 1);
	cr_assert(!passes(18));
}

Test(checker, only_a_sender_that_never_passes_is_taken_for_a_nat) {
	count_from_zero();
	packet[100]++;
	for (int i = 0; i < 300; i++)
		cr_assert(!passes(LENGTH));
	cr_assert_eq(shared_counters.value[COUNTER_UDP_REWRITTEN_FLOWS], 0);

	seal_as(LENGTH, 0);
	address("198.51.100.1", "192.0.2.2", PORT);
	for (int i = 0; i < 300; i++)
		cr_assert(!passes(LENGTH));
	cr_assert_eq(shared_counters.value[COUNTER_UDP_REWRITTEN_FLOWS], 1);
}
