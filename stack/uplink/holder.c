/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/holder.h"

#include <dlfcn.h>
#include <errno.h>
#include <numa.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/reactor.h"
#include "stack/engine/engine.h"
#include "stack/mem/dma.h"
#include "stack/uplink/direct.h"
#include "stack/uplink/dpdk.h"
#include "stack/uplink/ethtool.h"
#include "stack/uplink/guests.h"
#include "stack/uplink/ingress.h"
#include "stack/uplink/sink.h"
#include "stack/uplink/tap.h"
#include "stack/uplink/uplink.h"

#define CHECK_NS (100 * MILLISECOND)

static const struct outbound_policy from_our_addresses = {ingress_is_from_us};
static void check_port(struct task *task);

static atomic_bool opened;
static atomic_bool ending;
static const struct ethdev_ops *ops;
static struct ethdev_port port;
static bool owned;
static bool needs_sink;
static const struct engines *port_engines;
static struct ethdev_status status;
static struct welcome welcome;
static struct task checking = {.run = check_port};

bool holder_is_open(void)
{
	return opened;
}

static void read_status(void)
{
	struct ethdev_status before = status;

	ops->check(&status);
	count_shared(COUNTER_PORT_RX_MISSED, status.missed - MIN(before.missed, status.missed));
	count_shared(COUNTER_PORT_TX_DISCARDED, status.discarded - before.discarded);
	count_shared(COUNTER_PORT_NO_BUFFERS, status.shortages - before.shortages);
	if (owned && status.up != before.up)
		tap_set_carrier(status.up);
}

/* A program may exit from a signal's handler, with an engine held that will never be let go of. */
static void park_queues(bool parked, bool exiting)
{
	for (unsigned int i = 0; port_engines && i < port.queue_count; i++) {
		struct engine *engine = port_engines->each[i % port_engines->count];

		if (!exiting)
			engine_lock(engine);
		else if (!engine_lock_unless_stuck(engine))
			continue;
		ops->park(i, parked || ending);
		engine_unlock(engine);
	}
}

static void reset_port(void)
{
	static int last_error;
	int error;

	park_queues(true, false);
	error = ops->reset();
	if (!error) {
		park_queues(false, false);
		count_shared(COUNTER_PORT_RESETS, 1);
	} else if (error != last_error) {
		log_error("the port needs a reset, which is tried again each second: %s",
			  ops->explain());
	}
	last_error = error;
}

static void check_port(struct task *task)
{
	read_status();
	if (status.needs_reset)
		reset_port();
	if (needs_sink) /* whoever had its UDP port may have let go */
		sink_open();
	direct_review();
	if (owned && status.up && status.speed_mbps != welcome.attachment.speed_mbps) {
		welcome.attachment.speed_mbps = status.speed_mbps;
		follow_attachment(&welcome.attachment);
		guests_set_welcome(&welcome);
	}
	reactor_schedule(task, clock_now_ns() + CHECK_NS);
}

int holder_open(const struct plan *plan, unsigned int engine_count, struct attachment *attachment)
{
	int error = dpdk_open(plan, engine_count, &ops, &port);
	int ifindex;

	if (error)
		return error;
	owned = plan->choice != PORT_SHARED && !plan->isolated;
	needs_sink = plan_is_on_kernel_interface(plan);
	opened = true;
	ifindex = owned ? tap_create(plan, &port) : (int)plan->iface.ifindex;
	if (ifindex < 0)
		return ifindex;
	status.up = true; /* as a new tap is */
	read_status();
	welcome.attachment = *attachment = (struct attachment){
		.ifindex = ifindex,
		.link_mtu = port.link_mtu,
		.speed_mbps =
			owned ? status.speed_mbps : ethtool_describe(plan->iface.name).speed_mbps,
		.numa_node = port.numa_node,
		.vlan = plan->vlan,
		.held = true,
	};
	return 0;
}

void holder_invite(const struct plan *plan, const struct engines *engines)
{
	direct_invite(plan, engines, ops, &port);
}

void holder_surveyed(const struct survey *survey)
{
	union ibv_gid addresses[GID_TABLE_LENGTH];

	if (!opened)
		return;
	ingress_follow(survey);
	for (unsigned int i = 0; i < survey->gid_count; i++)
		addresses[i] = survey->gids[i].gid;
	ops->follow(survey->port.up, addresses, survey->gid_count);
}

static void warn_if_far(const struct engine *engine)
{
	int cpu = engine_cpu(engine);
	int node = cpu >= 0 && port.numa_node >= 0 ? numa_node_of_cpu(cpu) : -1;

	if (node >= 0 && node != port.numa_node)
		log_error("lcore %d is on NUMA node %d and the port is on node %d, which is slow: "
			  "give --lcores from that node (`lscpu` lists them)",
			  cpu, node, port.numa_node);
}

static int add_receiver(struct engine *engine, struct link_rx *queue)
{
	struct link_rx *link =
		ingress_wrap(queue, welcome.attachment.vlan, owned ? tap_deliver : NULL);
	int error = link ? engine_add_receiver(engine, link) : -ENOMEM;

	if (link && error)
		link->ops->close(link);
	return error;
}

/* Engines beyond the port's queues send through one that has a queue. */
static int share_queues(const struct engines *engines)
{
	unsigned int senders = MIN(engines->count, port.queue_count);
	int error = senders ? 0 : -ENODEV;

	welcome.queue_count = senders;
	for (unsigned int i = 0; !error && i < engines->count; i++) {
		struct engine *engine = engines->each[i];

		warn_if_far(engine);
		if (i < senders) {
			welcome.home_qpns[i] = engine_home_qpn(engine);
			error = engine_set_uplink(engine, port.senders[i], &from_our_addresses);
		} else {
			error = engine_borrow_uplink(engine, welcome.home_qpns[i % senders]);
		}
	}
	for (unsigned int i = 0; !error && i < port.queue_count; i++)
		error = add_receiver(engines->each[i % engines->count], port.receivers[i]);
	return error;
}

static uint64_t map_region(uint64_t address, uint64_t length)
{
	uint64_t dma_address = ops->map(address, length);

	if (!dma_address)
		count_shared(COUNTER_PORT_UNMAPPED_REGIONS, 1);
	return dma_address;
}

static void unmap_region(uint64_t address, uint64_t length, uint64_t dma_address)
{
	for (unsigned int i = 0; i < port_engines->count; i++)
		engine_recall_payloads(port_engines->each[i]);
	ops->unmap(address, length, dma_address);
}

static void offer_dma(void)
{
	static const struct dma_device device = {map_region, unmap_region};
	const struct link_attacher *attacher = port.senders[0]->attacher;

	if (attacher && attacher->needs_dma)
		dma_use(&device);
}

int holder_run(const struct engines *engines, int listener, int served_listener,
	       const struct access *served)
{
	int error = share_queues(engines);

	if (served) {
		welcome.served |= SERVED;
		welcome.access = *served;
	}
	guests_set_welcome(&welcome);
	port_engines = engines;
	offer_dma();
	if (!error)
		guests_expect(engines);
	if (!error && owned) {
		/* By this name, `uroce neigh` and --iface know the tap for a port of ours. */
		int by_tap = host_listen(port_name_of(welcome.attachment.ifindex).text);

		error = tap_connect(engines->each[0]);
		if (!error && by_tap >= 0)
			error = guests_admit(by_tap);
	}
	if (!error)
		error = guests_admit(listener);
	if (!error && served)
		error = guests_admit(served_listener);
	if (error)
		log_error("cannot give the port to the engines (%s): raise `ulimit -n`, or free "
			  "memory",
			  strerror(-error));
	else
		reactor_schedule(&checking, clock_now_ns() + CHECK_NS);
	return error;
}

/* After the rooms above have sent their last. */
DESTRUCTOR(RANK_NET) static void let_go(void)
{
	if (!opened || ending)
		return;
	if (owned)
		tap_drain();
	ending = true;
	park_queues(true, true);
	ops->stop();
}

/*
 * A program that has started DPDK itself also ends it, which closes our port and unmaps its
 * buffers. DPDK tells nobody beforehand. It may have come with a plugin, out of our own scope.
 */
EXPORT int rte_eal_cleanup(void);
EXPORT int rte_eal_cleanup(void)
{
	typeof(&rte_eal_cleanup) next = dlsym(RTLD_NEXT, __func__);
	Dl_info caller;

	let_go();
	if (!next && dladdr(__builtin_return_address(0), &caller))
		next = dlsym(dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), __func__);
	return next && next != rte_eal_cleanup ? next() : 0;
}

static void in_child(void)
{
	opened = ending = false;
	guests_forget();
}

CONSTRUCTOR(RANK_UPLINK) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
