/* SPDX-License-Identifier: BSD-3-Clause */
/* The screen on another user's link. The blocks of QPNs that this process leases are a victim's. */
#include "stack/uplink/screen.h"

#include <criterion/criterion.h>
#include <unistd.h>

#include "stack/base/random.h"
#include "stack/host/qpn.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/wire/packet.h"
#include "test/uplink/held.h"

#define OURS "192.0.2.1"
#define REMOTE "192.0.2.2"
#define TO_WIRE (FRAME_OUTBOUND | FRAME_STEERED)
#define DATAGRAM (SERVICE_UD | OP_SEND_ONLY)
/* The block of the special QPNs is never leased. */
#define NOBODYS_QPN 5

static struct link_rx *screen;
static uint32_t leased_qpn;
static uint8_t ring[LINK_BURST][FRAME_MAX];
static struct frame given;

static void start(uid_t sender)
{
	struct gid_entry entry = {0};
	uint32_t block;

	gid_parse(&entry.gid, OURS);
	port_update(&(struct port_info){.has_uplink = true}, &entry, 1);
	cr_assert_geq(qpn_lease(&block), 0);
	leased_qpn = block << QPN_BLOCK_BITS | 7;
	screen = screen_wrap(&held_link, sender);
}

static uint8_t *hold(const char *source, const struct packet *packet, const void *payload,
		     uint32_t flags)
{
	uint8_t *bytes = ring[held_count];
	struct addressing addressing = {.hop_limit = 64};
	struct envelope envelope;

	gid_parse(&addressing.source, source);
	gid_parse(&addressing.destination, OURS);
	envelope_build(&envelope, &addressing);
	memcpy(packet_build(packet, bytes + envelope.length), payload, packet->payload_length);
	envelope_seal(&envelope, bytes, packet_length(packet));
	held[held_count++] =
		(struct frame){bytes, envelope.length + packet_length(packet) + ICRC_LENGTH, flags};
	return bytes;
}

static bool passes(void)
{
	uint64_t drops = shared_counters.value[COUNTER_IMPOSTOR_DROPS];
	unsigned int count = screen->ops->receive(screen, &given, 1);

	if (count)
		screen->ops->release(screen, count);
	cr_assert_eq(held_count, 0);
	cr_assert_eq(shared_counters.value[COUNTER_IMPOSTOR_DROPS] - drops, !count);
	return count;
}

static bool datagram_passes(const char *source, uint32_t source_qpn, uint32_t flags)
{
	hold(source, &(struct packet){.opcode = DATAGRAM, .qpn = 9, .other_queue = source_qpn}, "",
	     flags);
	return passes();
}

static bool offer_passes(uint8_t attribute, size_t offset, uint32_t qpn)
{
	const struct packet packet = {.opcode = DATAGRAM,
				      .qpn = QPN_GSI,
				      .other_queue = QPN_GSI,
				      .payload_length = MAD_LENGTH};
	uint8_t mad[MAD_LENGTH] = {[17] = attribute};

	memcpy(mad + 24 + offset, &(uint32_t){htobe32(qpn << 8)}, sizeof(qpn));
	hold(OURS, &packet, mad, TO_WIRE);
	return passes();
}

Test(screen, a_user_speaks_for_its_own_queue_pairs) {
	start(geteuid());
	cr_assert(datagram_passes(OURS, leased_qpn, TO_WIRE));
	cr_assert_eq(given.flags, TO_WIRE);
	cr_assert(datagram_passes(OURS, leased_qpn, FRAME_STEERED));
	cr_assert(offer_passes(0x10, 32, leased_qpn));
}

Test(screen, nobody_speaks_for_another_users) {
	start(geteuid() + 1);
	cr_assert_not(datagram_passes(OURS, leased_qpn, TO_WIRE));
	cr_assert_not(datagram_passes(OURS, leased_qpn, FRAME_STEERED));
	cr_assert_not(offer_passes(0x10, 32, leased_qpn));
	cr_assert_not(offer_passes(0x13, 12, leased_qpn));
	cr_assert_not(offer_passes(0x18, 8, leased_qpn));
	cr_assert(offer_passes(0x10, 32, NOBODYS_QPN));
	/* A DREQ names the other end's. */
	cr_assert(offer_passes(0x15, 8, leased_qpn));
}

Test(screen, nobody_passes_for_a_remote_peer_or_has_a_frame_passed_on) {
	const struct packet write = {.opcode = OP_WRITE_ONLY, .qpn = 9};

	start(geteuid() + 1);
	cr_assert_not(datagram_passes(REMOTE, NOBODYS_QPN, FRAME_STEERED));
	cr_assert(datagram_passes(OURS, NOBODYS_QPN, FRAME_OUTBOUND));
	cr_assert_eq(given.flags, FRAME_STEERED);
	hold(REMOTE, &write, "", 0);
	cr_assert(passes());
	cr_assert_eq(given.flags, FRAME_BARE | FRAME_STEERED);
	cr_assert_eq(given.length, packet_length(&write));
}

Test(screen, a_frame_cannot_be_changed_once_it_has_passed) {
	uint8_t *bytes;

	start(geteuid() + 1);
	bytes = hold(OURS, &(struct packet){.opcode = DATAGRAM, .qpn = 9}, "", TO_WIRE);
	cr_assert(passes());
	cr_assert_arr_eq(given.data, bytes, given.length);
	bytes[given.length / 2]++;
	cr_assert_arr_neq(given.data, bytes, given.length);
}

Test(screen, good_frames_keep_their_order_among_bad_ones) {
	static const uint8_t filler[MTU_MAX];
	struct frame frames[LINK_BURST];
	uint32_t expected = 0;
	uint32_t bad = 0;
	uint32_t psn = 0;
	uint64_t seed = 1;

	start(geteuid() + 1);
	for (int round = 0; round < 200; round++) {
		while (held_count < LINK_BURST) {
			bool good = random_below(&seed, 3);
			struct packet packet = {.opcode = DATAGRAM,
						.qpn = 9,
						.psn = psn,
						.payload_length = random_below(&seed, MTU_MAX)};

			hold(good ? OURS : REMOTE, &packet, filler, FRAME_STEERED);
			psn += good;
			bad += !good;
		}
		while (held_count) {
			unsigned int count = screen->ops->receive(screen, frames, LINK_BURST);
			unsigned int taken = random_below(&seed, count + 1);

			for (unsigned int i = 0; i < taken; i++) {
				const uint8_t *field = frames[i].data + 42 + 8;

				if ((take32(&field) & QPN_MASK) != expected++)
					cr_assert_fail("frame %u is out of order", expected - 1);
			}
			if (count)
				screen->ops->release(screen, taken);
		}
	}
	cr_assert_eq(expected, psn);
	cr_assert_eq(shared_counters.value[COUNTER_IMPOSTOR_DROPS], bad);
}
