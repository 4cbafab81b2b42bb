/* SPDX-License-Identifier: BSD-3-Clause */
/* Frames are built as scapy builds them, and every damaged one is dropped for its own cause. */
#include <criterion/criterion.h>

#include "stack/base/link.h"
#include "stack/base/random.h"
#include "stack/wire/envelope.h"
#include "stack/wire/packet.h"
#include "test/wire/plain_icrc.h"

/* A solicited SEND of "hello", as scapy's RoCE layer makes it from the fields below. */
static const uint8_t reference[] = {
	0x02, 0x00, 0x00, 0x00, 0x00, 0x02, 0x02, 0x00, 0x00, 0x00, 0x00, 0x01, 0x08, 0x00,
	0x45, 0x6a, 0x00, 0x34, 0x00, 0x00, 0x40, 0x00, 0x40, 0x11, 0xb6, 0x4b, 0xc0, 0x00,
	0x02, 0x01, 0xc0, 0x00, 0x02, 0x02, 0xc1, 0x23, 0x12, 0xb7, 0x00, 0x20, 0x00, 0x00,
	0x04, 0xf0, 0xff, 0xff, 0x00, 0x12, 0x34, 0x56, 0x80, 0xab, 0xcd, 0xef, 0x68, 0x65,
	0x6c, 0x6c, 0x6f, 0x00, 0x00, 0x00, 0x2d, 0x72, 0x97, 0x2b};

static struct addressing reference_addressing(void)
{
	return (struct addressing){
		.source = gid_from_ipv4(htobe32(0xc0000201)),
		.destination = gid_from_ipv4(htobe32(0xc0000202)),
		.source_mac = {2, 0, 0, 0, 0, 1},
		.destination_mac = {2, 0, 0, 0, 0, 2},
		.udp_source_port = 0xc123,
		.traffic_class = 0x6a,
		.hop_limit = 64,
	};
}

static uint32_t build(uint8_t *frame, const struct addressing *addressing,
		      const struct packet *packet)
{
	struct envelope envelope;

	envelope_build(&envelope, addressing);
	memcpy(packet_build(packet, frame + envelope.length), packet->payload,
	       packet->payload_length);
	envelope_seal(&envelope, frame, packet_length(packet));
	return envelope.length + packet_length(packet) + ICRC_LENGTH;
}

/* COUNTERS for a frame that is accepted. */
static enum counter judge(const uint8_t *frame, uint32_t length, struct packet *packet)
{
	struct envelope_view view;
	enum counter cause;

	if (!envelope_open(&view, frame, length, &cause) ||
	    !packet_parse(packet, view.transport, view.transport_length, &cause))
		return cause;
	return envelope_icrc_matches(&view) ? COUNTERS : COUNTER_BAD_ICRC;
}

Test(frames, a_frame_is_the_same_as_scapys) {
	struct addressing addressing = reference_addressing();
	struct packet packet = {
		(const uint8_t *)"hello", 5, 0x123456, 0xabcdef, OP_SEND_ONLY, .solicited = true,
		.ack_request = true};
	uint8_t frame[FRAME_MAX];

	memset(frame, 0xee, sizeof(frame));
	cr_assert_eq(build(frame, &addressing, &packet), sizeof(reference));
	cr_assert_arr_eq(frame, reference, sizeof(reference));
}

Test(frames, each_kind_of_damage_has_its_cause) {
	static const struct {
		size_t offset;
		uint8_t value;
		enum counter cause;
	} cases[] = {
		{13, 0x06, COUNTER_NOT_ROCE},
		{23, 6, COUNTER_NOT_ROCE},
		{37, 0xb8, COUNTER_NOT_ROCE},
		{14, 0x46, COUNTER_IP_OPTIONS},
		{20, 0x20, COUNTER_IP_FRAGMENT},
		{21, 1, COUNTER_IP_FRAGMENT},
		{22, 63, COUNTER_BAD_IP_CHECKSUM},
		{39, 28, COUNTER_BAD_LENGTH},
		{42, 0x15, COUNTER_BAD_OPCODE},
		{42, 0x44, COUNTER_BAD_OPCODE},
		{42, OP_WRITE_ONLY, COUNTER_BAD_LENGTH},
		{42, OP_ACKNOWLEDGE, COUNTER_BAD_LENGTH},
		{43, 0xf1, COUNTER_BAD_OPCODE},
		{45, 0xfe, COUNTER_BAD_PKEY},
		{55, 'E', COUNTER_BAD_ICRC},
		{46, 0x80, COUNTERS},
		{40, 0x12, COUNTERS},
	};
	uint8_t frame[sizeof(reference)];
	struct packet packet;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		memcpy(frame, reference, sizeof(frame));
		frame[cases[i].offset] = cases[i].value;
		cr_assert_eq(judge(frame, sizeof(frame), &packet), cases[i].cause, "case %zu", i);
	}
	for (uint32_t length = 0; length < sizeof(reference); length++)
		cr_assert_eq(judge(reference, length, &packet), COUNTER_BAD_LENGTH);
}

static void check_round_trip(const struct addressing *addressing, const struct packet *packet)
{
	uint8_t frame[FRAME_MAX];
	uint8_t again[FRAME_MAX];
	uint32_t length = build(frame, addressing, packet);
	struct packet parsed = {0};
	struct envelope_view view;
	struct addressing read;
	enum counter cause;
	uint32_t icrcs[FRAME_MAX + 1];
	uint32_t icrc;

	cr_assert_eq(judge(frame, length, &parsed), COUNTERS);
	cr_assert(envelope_open(&view, frame, length, &cause));
	memcpy(&icrc, frame + length - ICRC_LENGTH, sizeof(icrc));
	plain_icrcs(view.ip, frame + length - view.ip, view.ipv6, icrcs);
	cr_assert_eq(le32toh(icrc), icrcs[frame + length - ICRC_LENGTH - view.ip]);
	envelope_read(&view, &read);
	cr_assert_eq(build(again, &read, &parsed), length);
	cr_assert_arr_eq(again, frame, length);
}

Test(frames, every_opcode_and_length_survives_a_round_trip_with_the_right_icrc) {
	uint64_t words[MTU_MAX / 8];
	unsigned int tried = 0;
	uint64_t random = 1;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = random_next(&random);
	for (uint32_t round = 0; round < 40 * 256; round++) {
		struct addressing addressing = reference_addressing();
		uint64_t bits = random_next(&random);
		struct packet packet = {
			.payload = (const uint8_t *)words,
			.opcode = round % 256,
			.qpn = bits & QPN_MASK,
			.psn = bits >> 24 & PSN_MASK,
			.other_queue = bits >> 3,
			.qkey = bits >> 5,
			.rkey = bits >> 7,
			.dma_length = bits >> 9,
			.address = ~bits,
			.swap_add = bits * 3,
			.compare = bits * 5,
			.immediate = bits >> 11,
		};

		if (opcodes[packet.opcode].traits & HAS_PAYLOAD)
			packet.payload_length =
				random_below(&random, bits >> 60 & 1 ? 300 : MTU_MAX + 1);
		addressing.tagged = bits >> 61 & 1;
		addressing.vlan_tag = 0x6005;
		addressing.flow_label = 0x12345;
		if (bits >> 62 & 1)
			addressing.source.raw[0] = addressing.destination.raw[0] = 0xfd;
		if (opcodes[packet.opcode].traits) {
			check_round_trip(&addressing, &packet);
			tried++;
		}
	}
	cr_assert_geq(tried, 40 * 60);
}

Test(frames, psns_compare_across_the_wrap) {
	cr_assert_eq(psn_add(PSN_MASK, 2), 1);
	cr_assert_eq(psn_diff(1, PSN_MASK), 2);
	cr_assert_eq(psn_diff(PSN_MASK, 1), -2);
	cr_assert_eq(psn_diff(0x7fffff, 0), 0x7fffff);
	cr_assert_eq(psn_diff(0x800000, 0), -0x800000);
}
