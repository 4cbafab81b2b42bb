/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/fanout.h"

#include "stack/base/allocation.h"
#include "stack/host/gsi.h"
#include "stack/host/multicast.h"

static struct fanout *fanout_of(struct link_tx *link)
{
	return container_of(link, struct fanout, link);
}

/* False if the frame must wait for the uplink. */
static bool copy_out(struct host *host, const struct frame *frame)
{
	struct peer *uplink = &host->peers.uplink;
	struct addressing addressing;
	struct envelope_view envelope;
	struct packet packet;
	enum counter cause;

	if (!envelope_open(&envelope, frame->data, frame->length, &cause) ||
	    !packet_parse(&packet, envelope.transport, envelope.transport_length, &cause)) {
		host_count(host, cause);
		return true;
	}
	envelope_read(&envelope, &addressing);
	if (!gid_is_multicast(&addressing.destination))
		gsi_pass_on(host, frame, &packet);
	else if (packet.qpn != QPN_MULTICAST)
		host_count(host, COUNTER_BAD_DESTINATION);
	else if (peer_is_connected(uplink) && !peer_forward(uplink, frame, FRAME_STEERED))
		return false;
	else
		multicast_send(host, frame, &addressing.destination);
	return true;
}

/* Returns whether the link is empty now. */
static bool drain(struct fanout *fanout)
{
	if (fanout->length &&
	    copy_out(fanout->peer.host, &(struct frame){fanout->frame, fanout->length, 0}))
		fanout->length = 0;
	return !fanout->length;
}

static uint8_t *reserve(struct link_tx *link, uint32_t length, uint32_t flags UNUSED)
{
	struct fanout *fanout = fanout_of(link);

	if (!drain(fanout))
		return NULL;
	fanout->length = length;
	return fanout->frame;
}

static void cancel(struct link_tx *link)
{
	fanout_of(link)->length = 0;
}

static uint64_t flush(struct link_tx *link, uint64_t now_ns UNUSED)
{
	struct fanout *fanout = fanout_of(link);
	struct peer *uplink = &fanout->peer.host->peers.uplink;
	bool empty = drain(fanout);

	if (peer_is_connected(uplink))
		peer_flush(uplink);
	return empty ? NEVER : 0;
}

/* The datagram before this one takes its room first. */
static bool has_room(struct egress *egress, const struct path *path)
{
	struct fanout *fanout = container_of(egress, struct fanout, peer.egress);

	return !path->multicast || (drain(fanout) && multicast_has_room(fanout->peer.host, path));
}

struct egress *fanout_egress(struct host *host)
{
	static const struct link_tx_ops ops = {reserve, cancel, flush, cancel};
	struct fanout *fanout = &host->fanout;

	/* Its monitor takes memory, which most engines never need. */
	if (unlikely(!peer_is_connected(&fanout->peer)) && !allocator_is_barred) {
		fanout->link = fanout->peer.nowhere;
		fanout->link.ops = &ops;
		fanout->link.reader = NULL;
		fanout->peer.egress.has_room = has_room;
		peer_set_link(&fanout->peer, &fanout->link);
	}
	return &fanout->peer.egress;
}
