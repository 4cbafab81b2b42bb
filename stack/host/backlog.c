/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/backlog.h"

#include <stdlib.h>
#include <string.h>

#include "stack/base/allocation.h"
#include "stack/host/host.h"

/* With its ring, a process can take the whole window of a sender on any port. */
#define PEER_BYTES_MAX (4U << 20)
#define ENGINE_BYTES_MAX (64U << 20)
#define RETRY_MIN_NS (10 * MICROSECOND)
#define RETRY_MAX_NS (16 * MILLISECOND)

struct waiting_frame {
	struct list node;
	uint32_t length;
	uint8_t data[];
};

/* A peer has one from the first time that its ring is full. */
struct backlog {
	struct peer *peer;
	struct list frames;
	uint32_t bytes;
	uint64_t moved_ns; /* when a frame last left, or the first came */
	/* Nothing is sent on these two. They have the transport call pump(), and wake up for it. */
	struct link_tx link;
	struct egress egress;
};

static struct waiting_frame *frame_at(struct list *node)
{
	return container_of(node, struct waiting_frame, node);
}

static void release(struct backlog *backlog, struct waiting_frame *frame)
{
	backlog->bytes -= sizeof(*frame) + frame->length;
	backlog->peer->host->peers.backlog_bytes -= sizeof(*frame) + frame->length;
	list_remove(&frame->node);
	if (!allocator_is_barred)
		free(frame);
}

static uint64_t pump(struct link_tx *link, uint64_t now_ns)
{
	struct backlog *backlog = container_of(link, struct backlog, link);

	list_for_each(node, &backlog->frames) {
		struct waiting_frame *frame = frame_at(node);

		if (!peer_forward(backlog->peer, &(struct frame){frame->data, frame->length, 0},
				  FRAME_STEERED | FRAME_RELIABLE))
			return now_ns + MIN(MAX((now_ns - backlog->moved_ns) / 8, RETRY_MIN_NS),
					    RETRY_MAX_NS);
		release(backlog, frame);
		backlog->moved_ns = now_ns;
	}
	return NEVER;
}

static bool open_backlog(struct peer *peer)
{
	static const struct link_tx_ops ops = {.flush = pump};
	struct backlog *backlog = round_calloc(1, sizeof(*backlog));

	if (!backlog)
		return false;
	backlog->peer = peer;
	backlog->link.ops = &ops;
	list_init(&backlog->frames);
	egress_init(&backlog->egress, &backlog->link);
	peer->backlog = backlog;
	return true;
}

static COLD bool keep(struct peer *peer, const struct frame *frame)
{
	struct transport *transport = peer->host->transport;
	uint32_t size = sizeof(struct waiting_frame) + frame->length;
	struct waiting_frame *copy;
	struct backlog *backlog;

	if (!peer->backlog && !open_backlog(peer))
		return false;
	backlog = peer->backlog;
	if (backlog->bytes + size > PEER_BYTES_MAX ||
	    peer->host->peers.backlog_bytes + size > ENGINE_BYTES_MAX ||
	    !(copy = round_malloc(size)))
		return false;
	if (!backlog->bytes)
		backlog->moved_ns = transport->now_ns;
	copy->length = frame->length;
	memcpy(copy->data, frame->data, frame->length);
	list_append(&backlog->frames, &copy->node);
	backlog->bytes += size;
	peer->host->peers.backlog_bytes += size;
	egress_touch(transport, &backlog->egress);
	return true;
}

bool backlog_forward(struct peer *peer, const struct frame *frame)
{
	bool in_order = likely(!peer->backlog || !peer->backlog->bytes);

	return (in_order && peer_forward(peer, frame, FRAME_STEERED | FRAME_RELIABLE)) ||
	       keep(peer, frame);
}

void backlog_clear(struct peer *peer)
{
	if (!peer->backlog)
		return;
	list_for_each(node, &peer->backlog->frames) {
		host_count(peer->host, COUNTER_NO_ROUTE);
		release(peer->backlog, frame_at(node));
	}
	list_remove(&peer->backlog->egress.node);
	free(peer->backlog);
	peer->backlog = NULL;
}
