/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer that opens a stream to a port on loopback, breaks one rule, and waits to be reset:
 * `rogue PORT malformed|overrun|oversized`.
 */
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/sdp/connection.h"

static void let_others_run(void)
{
	hub_unlock();
	usleep(1000);
	hub_lock();
}

static void wait_while(const struct connection *connection, enum connection_state state)
{
	while (connection->state == state)
		let_others_run();
}

static void send_data(struct connection *connection, uint32_t length, uint32_t claimed_length)
{
	static uint8_t message[CHUNK_LARGE + 1];
	struct ibv_sge sge = {(uintptr_t)message, length, hub_local_key()};

	*(struct bsdh *)message = (struct bsdh){.id = SDP_DATA,
						.buffers = htobe16(STREAM_BUFFERS),
						.length = htobe32(claimed_length),
						.sequence = htobe32(++connection->stream.sent)};
	connection->probing = true;
	connection_post(connection, &(struct ibv_send_wr){.wr_id = SEND_ID_PROBE,
							  .sg_list = &sge,
							  .num_sge = 1,
							  .opcode = IBV_WR_SEND});
	while (connection->probing && connection->member.qp)
		let_others_run();
}

int main(int count, char **arguments)
{
	struct endpoint local = {gid_from_ipv4(htobe32(INADDR_LOOPBACK)), 1};
	struct endpoint remote = local;
	struct connection *connection;

	if (count != 3)
		return EXIT_FAILURE;
	remote.port = (uint16_t)strtoul(arguments[1], NULL, 10);
	hub_lock();
	if (connection_dial(&local, &remote, &(struct dial){.timeout_ns = 10000000000},
			    &connection))
		return EXIT_FAILURE;
	wait_while(connection, CONNECTION_DIALING);
	if (connection->state != CONNECTION_OPEN)
		return EXIT_FAILURE;
	if (!strcmp(arguments[2], "malformed"))
		send_data(connection, 100, 101);
	else if (!strcmp(arguments[2], "oversized"))
		send_data(connection, CHUNK_LARGE + 1, CHUNK_LARGE + 1);
	else
		for (int i = 0; i < 100 && connection->member.qp; i++)
			send_data(connection, CHUNK_LARGE, CHUNK_LARGE);
	wait_while(connection, CONNECTION_OPEN);
	hub_unlock();
	return EXIT_SUCCESS;
}
