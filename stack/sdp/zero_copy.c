/* SPDX-License-Identifier: BSD-3-Clause */
/* Large transfers from one program's buffer to another's: SrcAvail, and RDMA READ by the sink. */
#include "stack/mem/guard.h"
#include "stack/sdp/connection.h"

/* A sink that keeps refusing is asked once in this many large writes. */
#define OFFER_PAUSE_MAX 256

struct first_bytes {
	struct mover mover;
	const void *bytes;
};

static ssize_t copy_first_bytes(struct mover *mover, void *to, size_t length)
{
	const void *from = container_of(mover, struct first_bytes, mover)->bytes;

	return guarded_copy(to, from, length) ? (ssize_t)length : -EFAULT;
}

static void withdraw(struct connection *connection)
{
	region_destroy(connection->exposed);
	connection->exposed = NULL;
}

bool connection_offer(struct connection *connection, void *bytes, uint32_t length)
{
	struct first_bytes first = {{.move = copy_first_bytes, .left = length}, bytes};
	struct region *region;

	if (connection->state != CONNECTION_OPEN || connection->write_shut || connection->exposed ||
	    !stream_writable(&connection->stream))
		return false;
	if (connection->offers_paused) {
		connection->offers_paused--;
		return false;
	}
	if (hub_expose(bytes, length, &region))
		return false;
	connection->exposed = region;
	if (!stream_offer(&connection->stream,
			  &(struct advert){0, load_relaxed(&region->key), length}, &first.mover)) {
		withdraw(connection);
		return false;
	}
	connection_transmit(connection);
	return true;
}

void connection_cancel_offer(struct connection *connection)
{
	stream_cancel_offer(&connection->stream);
	connection_transmit(connection);
}

uint32_t connection_end_offer(struct connection *connection, uint32_t length)
{
	uint32_t delivered = length - connection->stream.offered;

	withdraw(connection);
	if (delivered == length) {
		connection->offer_pause = 0;
	} else {
		connection->offers_paused = connection->offer_pause;
		connection->offer_pause = MIN(2 * connection->offer_pause + 1, OFFER_PAUSE_MAX);
	}
	connection->bytes_sent += delivered;
	count_many(&shared_counters, COUNTER_SDP_BYTES_SENT, delivered);
	return delivered;
}

void connection_fetch(struct connection *connection, void *bytes, size_t length)
{
	const struct advert *advert = &connection->stream.advert;
	struct ibv_sge sge = {(uintptr_t)bytes, (uint32_t)MIN(length, advert->length),
			      hub_local_key()};
	struct ibv_send_wr request = {
		.wr_id = SEND_ID_FETCH,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = {advert->address, advert->key},
	};

	connection->stream.fetching = true;
	connection->fetch_length = sge.length;
	connection_post(connection, &request);
}

ssize_t connection_end_fetch(struct connection *connection)
{
	uint32_t length = connection->stream.fetching ? 0 : connection->fetch_length;

	if (connection->stream.fetching && connection->member.qp)
		return -EAGAIN;
	connection->fetch_length = 0;
	connection->bytes_received += length;
	count_many(&shared_counters, COUNTER_SDP_BYTES_RECEIVED, length);
	count_many(&shared_counters, COUNTER_SDP_ZERO_COPY_BYTES, length);
	connection_tell(connection, EVENTS_IN);
	return length;
}

void connection_refuse_advert(struct connection *connection)
{
	stream_refuse_advert(&connection->stream);
	connection_transmit(connection);
}
