/* SPDX-License-Identifier: BSD-3-Clause */
/* Frames that an engine has no way, or no room, to pass on. */
#include <criterion/criterion.h>

#include "stack/adapter/adapter.h"
#include "stack/engine/engines.h"
#include "stack/engine/receive.h"
#include "test/adapter/pair.h"

static struct frame waiting;
static unsigned int released;

static unsigned int give_one(struct link_rx *link UNUSED, struct frame *frames,
			     unsigned int capacity UNUSED)
{
	*frames = waiting;
	return 1;
}

static void note_release(struct link_rx *link UNUSED, unsigned int count)
{
	released = count;
}

static void make_frame(uint32_t qpn)
{
	static uint8_t bytes[FRAME_MAX];
	struct addressing addressing = {.destination = gid_from_ipv4(htobe32(INADDR_LOOPBACK))};
	struct packet packet = {.opcode = OP_SEND_ONLY, .payload_length = 4096, .qpn = qpn};
	struct envelope envelope;

	envelope_build(&envelope, &addressing);
	packet_build(&packet, bytes + envelope.length);
	envelope_seal(&envelope, bytes, packet_length(&packet));
	waiting = (struct frame){.data = bytes,
				 .length = envelope.length + packet_length(&packet) + ICRC_LENGTH};
}

/* The engine is held throughout, so its time is the test's. */
Test(unsent, a_frame_waits_for_an_owner_who_does_not_read_and_is_then_dropped) {
	static const struct link_rx_ops ops = {.receive = give_one, .release = note_release};
	struct link_rx port = {.ops = &ops};
	uint32_t block;

	cr_assert_eq(adapter_start(), 0);
	cr_assert_geq(qpn_lease(&block), 0);
	make_frame(block << QPN_BLOCK_BITS | 1);
	engine_enter(inline_engine);
	for (unsigned int i = 0; i < 10000 && (!i || released); i++)
		engine_receive(inline_engine, &port);
	cr_expect(!released && !adapter_counter(COUNTER_FORWARD_FULL));
	inline_engine->transport.now_ns += SECOND;
	engine_receive(inline_engine, &port);
	cr_expect(released && adapter_counter(COUNTER_FORWARD_FULL) == 1);
	engine_leave(inline_engine);
}

Test(unsent, a_frame_with_no_uplink_is_counted) {
	cr_assert_eq(adapter_start(), 0);
	make_frame(2);
	cr_assert_eq(engine_send_frame(inline_engine, waiting.data, waiting.length), 0);
	cr_assert_eq(adapter_counter(COUNTER_NO_ROUTE), 1);
}
