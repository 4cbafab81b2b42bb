/* SPDX-License-Identifier: BSD-3-Clause */
/* A filter runs on any socket, so a pair of local ones stands in for an interface. */
#include "stack/net/roce_filter.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/socket.h>

#include "stack/net/address.h"
#include "stack/wire/envelope.h"
#include "stack/wire/packet.h"

#define MAD_AT (sizeof(struct bth) + sizeof(struct deth))
#define WHOLE (MAD_AT + MAD_LENGTH)
#define REQ 0x10
#define REP 0x13

static int ends[2];
static struct envelope envelope;

static void start(const char *address, const struct block_set *blocks)
{
	struct addressing addressing = {.hop_limit = 64};

	cr_assert(gid_parse(&addressing.source, address));
	addressing.destination = addressing.source;
	envelope_build(&envelope, &addressing);
	cr_assert_eq(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends), 0);
	cr_assert_eq(roce_filter_attach(ends[1], blocks), 0);
}

static bool passes(uint32_t qpn, uint8_t attribute, uint32_t receiver_id, size_t length)
{
	uint8_t frame[ENVELOPE_MAX + WHOLE] = {0};
	uint8_t *bth = frame + envelope.length;

	memcpy(frame, envelope.bytes, envelope.length);
	packet_build_bth(&(struct packet){.qpn = qpn}, bth);
	bth[MAD_AT + 17] = attribute;
	memcpy(bth + MAD_AT + 28, &(__be32){htobe32(receiver_id)}, sizeof(__be32));
	cr_assert_gt(send(ends[0], frame, envelope.length + length, 0), 0);
	return recv(ends[1], frame, sizeof(frame), 0) > 0;
}

Test(roce_filter, takes_the_queue_pairs_and_messages_of_its_blocks_alone) {
	static const uint32_t chosen[] = {0, 7, 8, 300, 4095};
	struct block_set blocks = {0};

	for (size_t i = 0; i < ARRAY_SIZE(chosen); i++)
		block_set_add(&blocks, chosen[i]);
	for (int round = 0; round < 4; round++, blocks = block_set_others(blocks)) {
		start(round < 2 ? "192.0.2.1" : "2001:db8::1", &blocks);
		for (uint32_t block = 0; block < BLOCK_SET_SIZE; block++) {
			bool wanted = block_set_has(&blocks, block);

			cr_assert_eq(passes(block << 12 | 0xfff, 0, 0, sizeof(struct bth)), wanted);
			cr_assert_eq(passes(QPN_GSI, REP, block << 20 | 5, WHOLE), wanted);
		}
		cr_assert_eq(passes(QPN_GSI, REQ, 9 << 20, WHOLE), block_set_has(&blocks, 0));
		cr_assert_eq(passes(QPN_GSI, REP, 9 << 20, WHOLE - 1), block_set_has(&blocks, 0));
		cr_assert_eq(passes(9 << 12, 0, 0, 1), block_set_has(&blocks, 0));
	}
}

Test(roce_filter, takes_no_other_port) {
	struct block_set all = block_set_others((struct block_set){0});

	start("192.0.2.1", &all);
	cr_assert(passes(0x2345, 0, 0, WHOLE));
	envelope.bytes[envelope.length - 5]++;
	cr_assert_not(passes(0x2345, 0, 0, WHOLE));
}
