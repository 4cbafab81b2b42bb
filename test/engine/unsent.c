/* SPDX-License-Identifier: BSD-3-Clause */
/* Frames that an engine has no way, or no room, to pass on. */
#include <criterion/criterion.h>

#include "drivers/shm/shm.h"
#include "stack/adapter/adapter.h"
#include "stack/engine/engines.h"
#include "stack/engine/receive.h"
#include "stack/ipc/socket.h"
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

/* Accepts the engine's link at last, and returns how many frames come over it. */
static uint64_t read_late(int lease, uint64_t expected)
{
	struct shm_end end = {.connection = host_accept(lease, &(struct ucred){0})};
	struct frame frames[LINK_BURST];
	struct link_rx *link;
	uint64_t read = 0;

	cr_assert_eq(shm_rx_open(&end, &link), 0);
	while (read < expected) {
		unsigned int count = link->ops->receive(link, frames, LINK_BURST);

		link->ops->release(link, count);
		read += count;
		adapter_poll();
	}
	link->ops->close(link);
	return read;
}

Test(unsent, frames_for_an_owner_who_does_not_read_wait_aside_up_to_a_limit,
     .timeout = TEST_SECONDS) {
	static const struct link_rx_ops ops = {.receive = give_one, .release = note_release};
	struct link_rx port = {.ops = &ops};
	uint64_t kept = 0;
	uint32_t block;
	int lease;

	cr_assert_eq(adapter_start(), 0);
	lease = qpn_lease(&block);
	make_frame(block << QPN_BLOCK_BITS | 1);
	engine_enter(inline_engine);
	for (; !adapter_counter(COUNTER_FORWARD_FULL); kept++) {
		engine_receive(inline_engine, &port);
		cr_assert(released && kept < 2000, "frame %lu holds up the port", kept);
	}
	engine_leave(inline_engine);
	cr_assert_gt(--kept, 1024);
	cr_assert_eq(read_late(lease, kept), kept);
}

Test(unsent, a_frame_with_no_uplink_is_counted) {
	cr_assert_eq(adapter_start(), 0);
	make_frame(2);
	cr_assert_eq(engine_send_frame(inline_engine, waiting.data, waiting.length), 0);
	cr_assert_eq(adapter_counter(COUNTER_NO_ROUTE), 1);
}
