/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/gsi.h"

#include "stack/host/direct_blocks.h"
#include "stack/host/host.h"
#include "stack/transport/send_queue.h"

#define GSI_OPCODE (SERVICE_UD | OP_SEND_ONLY)
#define STOPPED_AFTER_NS (100 * MILLISECOND)

static const struct gsi_handler *handler;

void gsi_set_handler(const struct gsi_handler *chosen)
{
	handler = chosen;
}

static uint32_t steer(const uint8_t *mad)
{
	return handler ? handler->steer(mad) & QPN_MASK : 0;
}

/* The owner of a datagram that is steered to `qpn`, if that is another process and it is there. */
static struct peer *other_owner(struct host *host, uint32_t qpn)
{
	struct peer *peer =
		qpn > GSI_FOR_US && qpn != host->leases.home_qpn ? peers_dial(host, qpn) : NULL;

	return peer && peer_is_connected(peer) ? peer : NULL;
}

static bool is_mad(const struct packet *packet, enum counter *cause)
{
	if (packet->opcode != GSI_OPCODE)
		return dropped_for(cause, COUNTER_BAD_OPCODE);
	if (packet->qkey != QKEY_GSI)
		return dropped_for(cause, COUNTER_BAD_QKEY);
	if (packet->payload_length != MAD_LENGTH)
		return dropped_for(cause, COUNTER_BAD_LENGTH);
	return handler || dropped_for(cause, COUNTER_BAD_QPN);
}

void gsi_pass_on(struct host *host, const struct frame *frame, const struct packet *packet)
{
	enum counter cause;
	struct peer *peer =
		is_mad(packet, &cause) ? other_owner(host, steer(packet->payload)) : NULL;

	peer = peer ? peer : peers_dial(host, host->leases.home_qpn);
	if (peer && peer_forward(peer, frame, FRAME_STEERED))
		peer_flush(peer);
	else
		host_count(host, COUNTER_FORWARD_FULL);
}

void gsi_receive(struct host *host, const struct frame *frame, const struct envelope_view *envelope,
		 const struct packet *packet)
{
	_Alignas(8) uint8_t mad[MAD_LENGTH];
	struct addressing addressing;
	struct peer *owner;
	enum counter cause;
	uint32_t qpn;

	if (!is_mad(packet, &cause)) {
		host_count(host, cause);
		return;
	}
	memcpy(mad, packet->payload, sizeof(mad));
	qpn = frame->flags & FRAME_STEERED ? GSI_FOR_US : steer(mad);
	if (qpn != GSI_FOR_US && !direct_is_our_task(qpn))
		return;
	owner = other_owner(host, qpn);
	if (owner) {
		if (!peer_forward(owner, frame, FRAME_STEERED))
			host_count(host, COUNTER_FORWARD_FULL);
		return;
	}
	host_count(host, COUNTER_RECEIVED_PACKETS);
	count_many(&host->transport->counters, COUNTER_RECEIVED_BYTES, packet_length(packet));
	host->transport->completions++;
	/*
	 * Another thread may turn it into an event at once. A program that sees DISCONNECTED
	 * destroys its queue pair, and with that the completions which it could not yet poll.
	 */
	if (host->transport->unpublished) {
		transport_transmit(host->transport);
		transport_show_deferred(host->transport);
	}
	envelope_read(envelope, &addressing);
	handler->deliver(mad, &addressing);
}

static bool has_unread_mad(const struct peer *peer)
{
	const struct link_reader *reader = peer->raw->reader;

	return peer->mad_sent_ns &&
	       reader->has_unread(reader->link, peer->mad_mark, peer->host->transport->now_ns);
}

static void follow_mad(struct peer *peer)
{
	if (has_unread_mad(peer))
		return;
	peer->mad_mark = peer->raw->reader->mark(peer->raw->reader->link);
	peer->mad_sent_ns = peer->host->transport->now_ns;
}

bool gsi_owner_is_stopped(struct host *host, const void *mad)
{
	const struct peer *peer = other_owner(host, steer(mad));

	return peer && host->transport->now_ns > peer->mad_sent_ns + STOPPED_AFTER_NS &&
	       has_unread_mad(peer);
}

int gsi_send(struct host *host, const struct path *path, const void *mad)
{
	const struct packet packet = {
		.opcode = GSI_OPCODE,
		.payload_length = MAD_LENGTH,
		.qpn = QPN_GSI,
		.psn = host->gsi_psn++,
		.other_queue = QPN_GSI,
		.qkey = QKEY_GSI,
	};
	struct peer *peer = path->local ? other_owner(host, steer(mad)) : &host->peers.uplink;
	uint32_t length = packet_length(&packet);
	struct link_tx *link;
	uint8_t *frame;

	peer = peer ? peer : peers_dial(host, host->leases.home_qpn);
	if (!peer)
		return -ENOMEM;
	link = peer->egress.link;
	frame = link->ops->reserve(link, path->envelope.length + length + ICRC_LENGTH,
				   FRAME_STEERED);
	egress_touch(host->transport, &peer->egress);
	if (!frame)
		return -EAGAIN;
	memcpy(packet_build(&packet, frame + path->envelope.length), mad, MAD_LENGTH);
	envelope_seal(&path->envelope, frame, length);
	path_address_frame(path, frame);
	if (path->local)
		follow_mad(peer);
	host_count(host, COUNTER_SENT_PACKETS);
	count_many(&host->transport->counters, COUNTER_SENT_BYTES, length);
	return 0;
}
