/* SPDX-License-Identifier: BSD-3-Clause */
#include <err.h>
#include <unistd.h>

#include "bench/events/carrier.h"

static void open_stream(struct connection *connection)
{
	connection->fd = connection->socket;
}

static void send_message(struct connection *connection)
{
	if (write(connection->fd, connection->buffer, connection->send_bytes) !=
	    (ssize_t)connection->send_bytes)
		err(1, "write");
}

static bool receive_part(struct connection *connection)
{
	ssize_t length = read(connection->fd,
			      connection->buffer + connection->send_bytes + connection->received,
			      connection->receive_bytes - connection->received);

	if (length <= 0)
		err(1, "read");
	connection->received = (connection->received + (size_t)length) % connection->receive_bytes;
	return !connection->received;
}

const struct carrier over_tcp = {open_stream, send_message, receive_part, NULL};
