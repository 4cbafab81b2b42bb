/* SPDX-License-Identifier: BSD-3-Clause */
/* Frames that reach a running engine but must not reach a queue pair. */
#include <criterion/criterion.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/engine/engines.h"
#include "stack/ipc/socket.h"
#include "test/adapter/pair.h"
#include "test/engine/stranger.h"

struct forgery {
	enum counter cause;
	uint32_t flags;
	uint32_t qpn; /* 0 for the second of the pair */
	uint8_t opcode;
	uint32_t source; /* 0 for the true one, like the next */
	uint32_t destination;
	bool damaged;
};

static struct link_tx *stranger;

static void send_forgery(const struct pair *pair, const struct forgery *forgery)
{
	struct addressing addressing = {
		.source =
			gid_from_ipv4(htobe32(forgery->source ? forgery->source : INADDR_LOOPBACK)),
		.destination = gid_from_ipv4(
			htobe32(forgery->destination ? forgery->destination : INADDR_LOOPBACK)),
	};
	struct packet packet = {
		.opcode = forgery->opcode | OP_WRITE_ONLY,
		.payload_length = 8,
		.qpn = forgery->qpn ? forgery->qpn : qp_number(pair->qps[1]),
		.rkey = pair->region->key,
		.dma_length = 8,
	};
	uint32_t length = packet_length(&packet);
	struct envelope envelope;
	uint8_t frame[FRAME_MAX];
	uint32_t skipped;

	envelope_build(&envelope, &addressing);
	memset(packet_build(&packet, frame + envelope.length), 0xff, packet.payload_length);
	envelope_seal(&envelope, frame, length);
	frame[envelope.length + length] ^= forgery->damaged;
	skipped = forgery->flags & FRAME_BARE ? envelope.length : 0;
	length += skipped ? 0 : envelope.length + ICRC_LENGTH;
	memcpy(stranger->ops->reserve(stranger, length, forgery->flags), frame + skipped, length);
	stranger->ops->flush(stranger, 0);
}

static void expect_counted(const struct pair *pair, const struct forgery *forgery)
{
	uint64_t before = adapter_counter(forgery->cause);
	uint64_t give_up_ns = clock_now_ns() + 10 * SECOND;

	send_forgery(pair, forgery);
	while (adapter_counter(forgery->cause) == before && clock_now_ns() < give_up_ns)
		adapter_poll();
	cr_assert_eq(adapter_counter(forgery->cause), before + 1, "%s",
		     counter_descriptions[forgery->cause].name);
	engines_quiesce();
}

Test(drops, each_is_counted_by_its_cause_and_changes_no_memory) {
	const uint32_t elsewhere = 0xc0000263;
	struct pair *pair = pair_open();
	const struct forgery forgeries[] = {
		{COUNTER_BAD_ICRC, .damaged = true},
		{COUNTER_BAD_SOURCE, .source = elsewhere},
		{COUNTER_BAD_SOURCE, .flags = FRAME_BARE},
		{COUNTER_BAD_OPCODE, .opcode = SERVICE_UC},
		{COUNTER_BAD_OPCODE, .qpn = QPN_GSI},
		{COUNTER_BAD_QPN, .qpn = adapter_home_qpn()},
		{COUNTER_BAD_QPN, .qpn = adapter_home_qpn(), .flags = FRAME_BARE},
		{COUNTER_BAD_QPN, .qpn = 2},
		{COUNTER_BAD_DESTINATION, .qpn = 2, .destination = elsewhere},
		{COUNTER_BAD_DESTINATION, .qpn = QPN_MULTICAST},
		{COUNTER_OUTBOUND_REFUSED, .flags = FRAME_OUTBOUND | FRAME_STEERED},
	};

	stranger = link_stranger();
	for (size_t i = 0; i < ARRAY_SIZE(forgeries); i++)
		expect_counted(pair, &forgeries[i]);
	cr_assert_eq(pair->memory[0][0], 0);
	/* With nothing wrong, the same frame is executed. */
	expect_counted(pair, &(struct forgery){.cause = COUNTER_RECEIVED_PACKETS});
	cr_assert_eq(pair->memory[0][0], 0xff);
	pair_close(pair);
}

Test(drops, a_caller_with_no_hello_is_refused, .timeout = TEST_SECONDS) {
	struct ucred owner;
	int connection;

	cr_assert_eq(adapter_start(), 0);
	connection = qpn_connect(qpn_block(adapter_home_qpn()), &owner);
	cr_assert_eq(host_send(connection, "hello", 5, -1), 0);
	while (host_receive(connection, &owner, sizeof(owner), NULL) == -EAGAIN)
		usleep(1000);
	cr_assert_eq(adapter_counter(COUNTER_PEER_REFUSED), 1);
}
