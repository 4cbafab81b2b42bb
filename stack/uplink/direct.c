/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/direct.h"

#include <errno.h>
#include <pthread.h>

#include "drivers/packet/packet.h"
#include "stack/base/fork.h"
#include "stack/engine/engine.h"
#include "stack/host/direct_blocks.h"
#include "stack/host/directory.h"
#include "stack/host/records.h"
#include "stack/uplink/ethtool.h"
#include "stack/uplink/ingress.h"
#include "stack/uplink/sink.h"

/* More than a packet ring holds. */
#define STALE_BURSTS_MAX 64

static void follow_leases(struct task *task);

static const struct engines *port_engines;
static struct packet_link *links[LIMIT_ENGINES];
static unsigned int link_count;
static uint32_t owner;
/* A guest's own; for the holder, those that its filter leaves to guests. */
static struct block_set listed;
static const struct ethdev_ops *port_ops;
static bool on_xdp;
static struct task following = {.run = follow_leases};

/* An invitation has the interface in `service`, and the port's MTU in `flags`. */
static uint32_t invitation_key(unsigned int ifindex)
{
	return record_key(ifindex, RECORD_INVITATION);
}

static int open_link(struct engine *engine, unsigned int ifindex)
{
	struct packet_link *link;
	struct link_rx *screened;
	int error = packet_link_open(ifindex, &link);

	if (error)
		return error;
	screened = ingress_wrap(&link->rx, 0, NULL);
	error = screened ? engine_add_receiver(engine, screened) : -ENOMEM;
	if (error && screened)
		screened->ops->close(screened);
	if (error)
		packet_link_close(link);
	else
		links[link_count++] = link;
	return error;
}

/* A port is never taken from an engine, so these stay for as long as the process. */
static int open_links(const struct engines *engines, unsigned int count, unsigned int ifindex)
{
	int error = 0;

	port_engines = engines;
	owner = owner_enrol(engine_home_qpn(engines->each[0]));
	while (owner && !error && link_count < count)
		error = open_link(engines->each[link_count], ifindex);
	return owner ? error : -ENOLCK;
}

static void add_leases(struct block_set *blocks, struct engine *engine)
{
	engine_lock(engine);
	for (const struct lease *lease = engine->host.leases.first; lease; lease = lease->next)
		block_set_add(blocks, lease->block);
	engine_unlock(engine);
}

/* Until a block is listed, the holder passes its frames on. */
static int receive_own_blocks(unsigned int index)
{
	struct block_set own = {0};
	struct block_set wanted;
	int error;

	add_leases(&own, port_engines->each[index]);
	wanted = own;
	if (!index) {
		block_set_add(&wanted, qpn_block(QPN_GSI));
		block_set_add(&wanted, qpn_block(QPN_MULTICAST));
	}
	error = roce_filter_attach(links[index]->rx.wake_fd, &wanted);
	for (uint32_t block = 0; !error && block < QPN_BLOCKS; block++) {
		if (!block_set_has(&own, block) || block_set_has(&listed, block))
			continue;
		error = direct_blocks_add(block, owner);
		if (!error)
			block_set_add(&listed, block);
	}
	return error;
}

static int redirect_own_blocks(void)
{
	struct block_set own = {0};

	for (unsigned int i = 0; i < port_engines->count; i++)
		add_leases(&own, port_engines->each[i]);
	return port_ops->keep_to(&own);
}

static void follow_leases(struct task *task UNUSED)
{
	if (direct_role == DIRECT_HOLDER && on_xdp)
		redirect_own_blocks();
	for (unsigned int i = 0; direct_is_joined() && i < link_count; i++)
		receive_own_blocks(i);
}

static void hear_of_lease(void)
{
	if (direct_role != DIRECT_NONE)
		reactor_schedule(&following, 0);
}

static int receive_all_but(struct block_set guests)
{
	struct block_set rest = block_set_others(guests);
	int error =
		on_xdp ? roce_filter_attach(links[0]->rx.wake_fd, &rest) : port_ops->keep_to(&rest);

	if (!error)
		listed = guests;
	return error;
}

void direct_review(void)
{
	struct block_set guests;

	if (direct_role != DIRECT_HOLDER)
		return;
	guests = direct_blocks_list();
	if (memcmp(&guests, &listed, sizeof(guests)) != 0)
		receive_all_but(guests);
}

/* An heir has had these through its own socket, and a datagram must not arrive twice. */
static void discard_waiting(struct link_rx *queue)
{
	struct frame frames[LINK_BURST];
	unsigned int count;

	for (int i = 0;
	     i < STALE_BURSTS_MAX && (count = queue->ops->receive(queue, frames, LINK_BURST)); i++)
		queue->ops->release(queue, count);
}

void direct_invite(const struct plan *plan, const struct engines *engines,
		   const struct ethdev_ops *ops, const struct ethdev_port *port)
{
	unsigned int ifindex = plan->iface.ifindex;
	struct record invitation = {
		.kind = RECORD_INVITATION, .service = ifindex, .flags = port->link_mtu};
	bool was_guest = direct_is_joined();

	direct_leave();
	port_ops = ops;
	on_xdp = port->kind == ETHDEV_AF_XDP;
	for (unsigned int i = 0; was_guest && !on_xdp && i < port->queue_count; i++)
		discard_waiting(port->receivers[i]);
	if (on_xdp && (!sink_is_ours() || port->queue_count == PORT_FDS_MAX))
		return;
	if (open_links(engines, on_xdp, ifindex))
		return;
	direct_role = DIRECT_HOLDER;
	if (!receive_all_but(direct_blocks_list()) && !(on_xdp && redirect_own_blocks()))
		record_add(invitation_key(ifindex), &invitation, owner, false);
}

/* Returns the port's MTU, or 0 if there is none. */
static uint32_t find_invitation(unsigned int ifindex)
{
	struct walk walk;

	for (walk_chain(&walk, invitation_key(ifindex)); walk_next(&walk, RECORD_INVITATION);)
		if (walk.record.service == ifindex && owner_alive(walk.owner))
			return MIN(walk.record.flags, ETHDEV_MTU_MAX);
	return 0;
}

static int use_links(const struct engines *engines, unsigned int ifindex)
{
	int error = open_links(engines, engines->count, ifindex);

	direct_role = DIRECT_GUEST;
	for (unsigned int i = 0; !error && i < link_count; i++)
		error = receive_own_blocks(i)
				?: engine_set_uplink(engines->each[i], &links[i]->tx, NULL);
	if (error) {
		log_debug("no packet socket of our own (%s), so the holder carries our frames",
			  strerror(-error));
		direct_leave();
	}
	return error;
}

bool direct_join(const struct plan *plan, const struct engines *engines,
		 struct attachment *attachment)
{
	uint32_t link_mtu = find_invitation(plan->iface.ifindex);
	struct hardware hardware;

	if (!link_mtu || (!direct_is_joined() && use_links(engines, plan->iface.ifindex)))
		return false;
	hardware = ethtool_describe(plan->device);
	*attachment = (struct attachment){.ifindex = plan->iface.ifindex,
					  .link_mtu = link_mtu,
					  .speed_mbps = hardware.speed_mbps,
					  .numa_node = hardware.numa_node,
					  .held = true};
	return true;
}

void direct_leave(void)
{
	if (!direct_is_joined())
		return;
	for (unsigned int i = 0; i < link_count; i++)
		roce_filter_attach(links[i]->rx.wake_fd, &(struct block_set){0});
	direct_blocks_withdraw();
	listed = (struct block_set){0};
	direct_role = DIRECT_NONE;
}

bool direct_is_joined(void)
{
	return direct_role == DIRECT_GUEST;
}

void direct_surveyed(const struct survey *survey)
{
	if (direct_is_joined())
		ingress_follow(survey);
	for (unsigned int i = 0; i < link_count; i++)
		packet_link_clear_error(links[i]);
}

static void in_child(void)
{
	while (link_count)
		packet_link_forget(links[--link_count]);
	listed = (struct block_set){0};
	direct_role = DIRECT_NONE;
}

CONSTRUCTOR(RANK_UPLINK) static void start(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
	leases_on_new_block(hear_of_lease);
}
