/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/links.h"

#include <errno.h>
#include <string.h>

#include "stack/engine/engine.h"

/* How many packets the holder's port can be counted on to buffer for one of its guests. */
#define BORROWED_WINDOW 64

int engine_add_receiver(struct engine *engine, struct link_rx *link)
{
	int error;

	engine_lock(engine);
	error = receivers_add(engine, link);
	engine_unlock(engine);
	return error;
}

int engine_set_uplink(struct engine *engine, struct link_tx *link,
		      const struct outbound_policy *policy)
{
	int error;

	engine_enter(engine);
	error = peer_set_link(&engine->host.peers.uplink, link);
	if (!error)
		engine->outbound_policy = policy;
	engine_leave(engine);
	return error;
}

int engine_borrow_uplink(struct engine *engine, uint32_t holder_qpn)
{
	struct link_tx *link;
	int error = peers_open_link(&engine->host, qpn_block(holder_qpn & QPN_MASK),
				    FRAME_OUTBOUND | FRAME_STEERED, &link);

	if (error)
		return error;
	link->window = BORROWED_WINDOW;
	error = engine_set_uplink(engine, link, NULL);
	if (error)
		link->ops->close(link);
	return error;
}

void engine_recall_payloads(struct engine *engine)
{
	struct link_tx *link;

	engine_lock(engine);
	link = engine->host.peers.uplink.raw;
	if (link->attacher)
		link->attacher->recall(link);
	engine_unlock(engine);
}

int engine_send_frame(struct engine *engine, const void *frame, uint32_t length)
{
	struct egress *egress = &engine->host.peers.uplink.egress;
	uint8_t *copy;

	if (length > FRAME_MAX)
		return -EMSGSIZE;
	engine_enter(engine);
	copy = egress->link->ops->reserve(egress->link, length, 0);
	if (copy)
		memcpy(copy, frame, length);
	egress_touch(&engine->transport, egress);
	engine_leave(engine);
	return copy ? 0 : -EAGAIN;
}

uint32_t engine_home_qpn(const struct engine *engine)
{
	return engine->host.leases.home_qpn;
}

int engine_cpu(const struct engine *engine)
{
	return engine->cpu;
}
