/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/udp_port.h"

#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/engine/engine.h"
#include "stack/host/directory.h"
#include "stack/host/groups.h"
#include "stack/uplink/door.h"
#include "stack/uplink/ethtool.h"
#include "stack/uplink/guests.h"
#include "stack/uplink/ingress.h"
#include "stack/uplink/sink.h"
#include "stack/uplink/steering.h"

#define COUNT_NS (250 * MILLISECOND)
#define DESCRIPTORS_PER_SOURCE_PORT 32

static void count_overflows(struct task *task);

static atomic_bool opened;
static const struct engines *port_engines;
static struct udp_receiver *receivers[LIMIT_ENGINES];
static struct link_tx *senders[LIMIT_ENGINES];
static uint32_t overflows;
static int trouble;
static struct welcome welcome;
static struct task counting = {.run = count_overflows};

bool udp_port_is_open(void)
{
	return opened;
}

void udp_port_surveyed(const struct survey *survey)
{
	if (opened)
		ingress_follow(survey);
}

/* Guests have no socket to get a copy of their own. */
static void relay_multicast(void *context, const struct frame *frame, const union ibv_gid *group)
{
	struct engine *engine = context;
	uint32_t members[GROUP_MEMBERS_MAX];
	unsigned int count;

	if (engine != port_engines->each[0] || !owner_is_us(steering_stray_taker()))
		return;
	count = group_members(group, members);
	for (unsigned int i = 0; i < count; i++) {
		struct peer *peer;

		if (steering_has_socket_for(members[i] & QPN_MASK))
			continue;
		peer = peers_find(&engine->host, members[i] & QPN_MASK);
		if (!peer || !peer_forward(peer, frame, FRAME_STEERED))
			engine_count(engine, COUNTER_FORWARD_FULL);
	}
}

static void close_sockets(void)
{
	for (unsigned int i = port_engines->count; i--;) {
		struct link_rx *link = receivers[i] ? udp_receiver_link(receivers[i]) : NULL;

		if (link)
			link->ops->close(link);
		if (senders[i])
			senders[i]->ops->close(senders[i]);
	}
}

/* Together they take a small part of the program's descriptors. */
unsigned int udp_port_sources(unsigned int engine_count)
{
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &limit);
	return MAX(MIN(limit.rlim_cur / DESCRIPTORS_PER_SOURCE_PORT / engine_count,
		       UDP_SOURCE_PORTS_MAX),
		   1);
}

static int open_sockets(const struct plan *plan)
{
	static const struct udp_upcalls upcalls = {relay_multicast};
	int error = 0;

	memset(receivers, 0, sizeof(receivers));
	memset(senders, 0, sizeof(senders));
	for (unsigned int i = 0; !error && i < port_engines->count; i++) {
		struct udp_options options = {plan->socket_buffer_bytes,
					      mtu_from_link(plan->iface.mtu), &upcalls,
					      port_engines->each[i]};

		error = udp_receiver_open(&options, &receivers[i])
				?: udp_sender_open(udp_port_sources(port_engines->count),
						   udp_buffer_bytes(receivers[i]), options.mtu,
						   &senders[i]);
	}
	return error;
}

/* A firewall may treat loopback worse than the port, so silence alone is no reason to give up. */
int udp_port_open(const struct plan *plan, const struct engines *engines,
		  struct attachment *attachment)
{
	struct hardware hardware = ethtool_describe(plan->device);
	int error;

	port_engines = engines;
	error = open_sockets(plan);
	if (!error) {
		directory_open(geteuid());
		error = steering_locate(engines, plan->iface.ifindex, receivers);
	}
	trouble = error;
	if (error == -ETIMEDOUT && !plan->may_be_raw) {
		udp_port_explain(plan);
		error = 0;
	}
	if (error) {
		close_sockets();
		return error;
	}
	welcome = (struct welcome){.attachment = {.ifindex = plan->iface.ifindex,
						  .link_mtu = UINT16_MAX,
						  .speed_mbps = hardware.speed_mbps,
						  .numa_node = hardware.numa_node,
						  .held = true,
						  .by_kernel = true}};
	*attachment = welcome.attachment;
	opened = true;
	return 0;
}

int udp_port_trouble(void)
{
	return trouble;
}

uint32_t udp_port_buffer_bytes(void)
{
	return udp_buffer_bytes(receivers[0]);
}

void udp_port_explain(const struct plan *plan)
{
	int error = trouble;
	const char *instead =
		plan->may_be_raw ? " Meanwhile raw frames are used, which is slower." : "";
	uid_t stranger = error == -EADDRINUSE ? sink_find_stranger() : 0;

	if (error == -EPERM || error == -ETIMEDOUT)
		log_error(
			"%s UDP port %d: remove the rule (`nft list ruleset` shows it), or run as root with --driver af_packet.%s",
			error == -EPERM
				? "this host's firewall drops what is sent to"
				: "this host's firewall, or af_packet or af_xdp on another interface, drops what comes to",
			ROCE_UDP_PORT, instead);
	else if (stranger)
		log_error(
			"user %u has bound UDP port %d: end that program (`ss -uanp` names it), or have root share the port with `uroce serve --iface %s --allow USER`.%s",
			stranger, ROCE_UDP_PORT, plan->device, instead);
	else if (error == -EADDRINUSE)
		log_error(
			"UDP port %d is taken, by Soft-RoCE (`rdma link delete`, then `modprobe -r rdma_rxe`) or by a program that `ss -uanp` names: end that, or have root run `uroce serve --iface %s --allow USER`.%s",
			ROCE_UDP_PORT, plan->device, instead);
	else
		log_error("cannot open UDP port %d (%s): check `ulimit -n`, and free memory.%s",
			  ROCE_UDP_PORT, strerror(-error), instead);
}

static void count_overflows(struct task *task)
{
	uint32_t total = 0;

	for (unsigned int i = 0; i < port_engines->count; i++)
		total += udp_overflows(receivers[i]);
	count_shared(COUNTER_PORT_RX_MISSED, total - overflows);
	overflows = total;
	reactor_schedule(task, clock_now_ns() + COUNT_NS);
}

static int give_to_engines(void)
{
	static const struct outbound_policy from_our_addresses = {ingress_is_from_us};
	int error = 0;

	for (unsigned int i = 0; !error && i < port_engines->count; i++) {
		struct engine *engine = port_engines->each[i];

		if (i < ARRAY_SIZE(welcome.home_qpns))
			welcome.home_qpns[welcome.queue_count++] = engine_home_qpn(engine);
		error = engine_set_uplink(engine, senders[i], &from_our_addresses)
				?: engine_add_receiver(engine, udp_receiver_link(receivers[i]));
	}
	return error;
}

int udp_port_run(int listener, int served_listener, const struct access *served)
{
	int error = give_to_engines();

	if (served) {
		welcome.served = SERVED;
		welcome.access = *served;
	}
	if (!error) {
		guests_set_welcome(&welcome);
		guests_expect(port_engines);
		steering_start(served);
	}
	if (!error && served)
		error = guests_admit(listener) ?: guests_admit(served_listener);
	if (error) {
		log_error("cannot give the port to the engines (%s): raise `ulimit -n`, or free "
			  "memory",
			  strerror(-error));
		return error;
	}
	door_start(welcome.attachment.ifindex, served);
	reactor_schedule(&counting, clock_now_ns() + COUNT_NS);
	return 0;
}

static void in_child(void)
{
	opened = false;
	overflows = 0;
}

CONSTRUCTOR(RANK_UPLINK) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
