/* SPDX-License-Identifier: BSD-3-Clause */
/* The life of the one port: probing, starting, watching its link, and stopping. */
#include <dlfcn.h>
#include <pthread.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <rte_malloc.h>
#include <unistd.h>

#include "drivers/ethdev/chain.h"
#include "drivers/ethdev/eal.h"
#include "drivers/ethdev/failure.h"
#include "drivers/ethdev/iommu.h"
#include "drivers/ethdev/memif.h"
#include "drivers/ethdev/nic.h"
#include "drivers/ethdev/queue.h"
#include "drivers/ethdev/sockets.h"
#include "drivers/ethdev/xdp.h"
#include "stack/base/clock.h"

/* Copper takes seconds to negotiate. A memif client gives its server time to start. */
#define NIC_LINK_WAIT_NS (10 * SECOND)
#define MEMIF_LINK_WAIT_NS (2 * SECOND)
#define MEMIF_HANDSHAKE_NS SECOND
#define LINK_POLL_US 2000

static struct profile profile;
static enum ethdev_kind kind;
static uint16_t port_id;
static struct queue_terms terms;
static struct port_queue *queues[ETHDEV_QUEUES_MAX];
static _Atomic unsigned int queue_count;
static bool memif_client;
static uint64_t redial_ns;
static uint64_t ring_missed;
/* Orders the shutting and opening of the queues, which the EAL's thread does too. */
static pthread_mutex_t gate_lock = PTHREAD_MUTEX_INITIALIZER;
static bool started;
/* DPDK takes one control call at a time. This is taken before `gate_lock`. */
static pthread_mutex_t control_lock = PTHREAD_MUTEX_INITIALIZER;
static bool ended;

/* DPDK takes a burst on a stopped port for a bug. */
static void set_started(bool value)
{
	pthread_mutex_lock(&gate_lock);
	started = value;
	if (started)
		queues_open(queues, queue_count);
	else
		queues_shut(queues, queue_count);
	pthread_mutex_unlock(&gate_lock);
}

/*
 * When its peer goes, the memif driver unmaps the rings from the EAL's interrupt thread, under any
 * burst that is in progress. It makes this call after turning new bursts away and before the
 * unmapping, so this is where to wait. The module links that driver, to come first in its lookups.
 */
EXPORT int rte_intr_callback_unregister(const struct rte_intr_handle *handle,
					rte_intr_callback_fn callback, void *argument)
{
	typeof(&rte_intr_callback_unregister) next = dlsym(RTLD_NEXT, __func__);

	pthread_mutex_lock(&gate_lock);
	if (started && profile.memif) {
		queues_shut(queues, queue_count);
		queues_open(queues, queue_count);
	}
	pthread_mutex_unlock(&gate_lock);
	return next(handle, callback, argument);
}

static int prepare(const struct ethdev_request *request)
{
	failure_listen(request->debug);
	return eal_start(request);
}

static int probe(void)
{
	char name[RTE_ETH_NAME_MAX_LEN];
	int error = kind == ETHDEV_PCI ? 0 : rte_dev_probe(profile.device);

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(profile.device, ","), profile.device);
	/* Some drivers give a device's ports names of their own. */
	if (!error && rte_eth_dev_get_port_by_name(name, &port_id))
		port_id = rte_eth_find_next(0);
	if (!error && rte_eth_dev_is_valid_port(port_id))
		return 0;
	if (kind == ETHDEV_PCI)
		return fail(-ENODEV, "no DPDK driver took it: install its librte-net package, and "
				     "check the IOMMU and the rights to /dev/vfio");
	if (profile.socket_family)
		return fail(-ENODEV,
			    "DPDK could not attach to it: raise `ulimit -l` to 8192 for each "
			    "lcore, or try another --driver");
	return fail(-ENODEV, "DPDK could not make %s: check its name and arguments",
		    profile.device);
}

static int add_queue(uint16_t id, int numa_node)
{
	unsigned int buffers = profile.receive_ring + profile.transmit_ring + profile.ring_buffers +
			       4 * (QUEUE_BATCH + LINK_BURST) + CHAIN_EXTRA * QUEUE_BATCH;
	struct rte_mempool *pool = pool_create(id, buffers, profile.buffer_size, numa_node);
	int socket = rte_eal_has_hugepages() ? numa_node : SOCKET_ID_ANY;
	struct port_queue *queue = pool ? rte_malloc_socket(NULL, sizeof(*queue), 0, socket) : NULL;
	int error;

	if (!queue) {
		rte_mempool_free(pool);
		return fail(-ENOMEM,
			    "no memory for the %u MiB of buffers that each queue has: reserve "
			    "more hugepages on its NUMA node, or give fewer --lcores",
			    (buffers * profile.buffer_size >> 20) + 1);
	}
	queue_init(queue, &terms, id, pool);
	queues[id] = queue;
	queue_count = id + 1;
	error = nic_set_up_queue(port_id, id, &profile, socket, pool);
	if (error)
		return fail(
			error, "queue %u could not be set up (%s): %s", id, strerror(-error),
			kind == ETHDEV_AF_XDP
				? "af_xdp needs CAP_SYS_ADMIN and CAP_IPC_LOCK; or use --driver af_packet"
				: "see UROCE_LOG=debug");
	sockets_collect();
	queue->rx.wake_fd = sockets_of_queue(id);
	return 0;
}

static struct rte_eth_link read_link(void)
{
	struct rte_eth_link link = {0};

	if (rte_eth_link_get_nowait(port_id, &link))
		link.link_status = RTE_ETH_LINK_DOWN;
	return link;
}

static int restart(void)
{
	int error;

	set_started(false);
	rte_eth_dev_stop(port_id);
	error = rte_eth_dev_start(port_id);
	set_started(!error);
	return error;
}

/* A driver that cannot stop one queue has only one, so no other holder's mbufs are touched. */
static void purge(const struct port_queue *queue)
{
	pthread_mutex_lock(&control_lock);
	if (!ended &&
	    (rte_eth_dev_tx_queue_stop(port_id, queue->id) ||
	     rte_eth_dev_tx_queue_start(port_id, queue->id)) &&
	    queue_count == 1)
		restart();
	pthread_mutex_unlock(&control_lock);
}

/* The driver connects only when the port starts. */
static void redial(void)
{
	if (clock_now_ns() >= redial_ns && memif_has_server(profile.device) && !restart())
		redial_ns = clock_now_ns() + MEMIF_HANDSHAKE_NS;
}

static void await_link(uint64_t timeout_ns)
{
	uint64_t deadline_ns = clock_now_ns() + timeout_ns;

	while (!read_link().link_status && clock_now_ns() < deadline_ns) {
		if (memif_client)
			redial();
		usleep(LINK_POLL_US);
	}
}

static int start(const struct ethdev_request *request)
{
	int error;

	memif_client = profile.memif && !memif_is_server(profile.device);
	/* A starting port imposes its own idea of this on the interface. */
	if (profile.socket_family && sockets_are_promiscuous(request->name))
		rte_eth_promiscuous_enable(port_id);
	error = memif_client ? 0 : sockets_withhold(restart);
	if (error)
		return fail(error, "it did not start (%s): see UROCE_LOG=debug", strerror(-error));
	if (kind == ETHDEV_AF_XDP)
		return xdp_adopt(request->name);
	if (kind == ETHDEV_AF_PACKET) {
		error = sockets_tune();
		return error ? fail(error, "its filter was refused (%s)", strerror(-error)) : 0;
	}
	error = nic_set_flow_control(port_id, request);
	if (error)
		return error;
	/* Neighbour discovery and UD groups need it; a port without a filter has it anyway. */
	rte_eth_allmulticast_enable(port_id);
	if (memif_client || !profile.memif)
		await_link(memif_client ? MEMIF_LINK_WAIT_NS : NIC_LINK_WAIT_NS);
	return 0;
}

static void undo_open(void)
{
	struct rte_eth_dev_info device = {0};

	set_started(false);
	if (rte_eth_dev_info_get(port_id, &device))
		device.device = NULL;
	rte_eth_dev_stop(port_id);
	rte_eth_dev_close(port_id);
	sockets_forget();
	if (device.device)
		rte_dev_remove(device.device);
	while (queue_count) {
		struct port_queue *queue = queues[--queue_count];

		rte_mempool_free(queue->pool);
		rte_free(queue);
	}
}

static int open_port(const struct ethdev_request *request, struct ethdev_port *port)
{
	int error = prepare(request) ?: profile_choose(&profile, request);

	kind = request->kind;
	if (!error && kind == ETHDEV_AF_XDP)
		error = xdp_check_vacant(request->name);
	if (error)
		return error;
	failure_listen(request->debug);
	sockets_begin(profile.socket_family);
	if (profile.memif)
		memif_remove_stale_socket(profile.device);
	error = probe();
	if (error)
		return error;
	if (profile.memif)
		memif_restrict_socket(profile.device);
	port->numa_node = kind == ETHDEV_PCI ? rte_eth_dev_socket_id(port_id) : request->numa_node;
	terms = (struct queue_terms){port_id, &profile, request->guard, purge};
	error = nic_configure(port_id, &profile);
	for (unsigned int id = 0; !error && id < profile.queues; id++)
		error = add_queue(id, port->numa_node);
	if (!error)
		error = start(request);
	if (error) {
		undo_open();
		return error;
	}
	rte_eth_macaddr_get(port_id, (struct rte_ether_addr *)port->mac);
	port->link_mtu = profile.link_mtu;
	port->queue_count = queue_count;
	for (unsigned int id = 0; id < queue_count; id++) {
		port->receivers[id] = &queues[id]->rx;
		port->senders[id] = &queues[id]->tx;
	}
	return 0;
}

static void read_status(struct ethdev_status *status)
{
	struct rte_eth_link link = read_link();
	struct rte_eth_stats statistics = {0};

	if (memif_client && !link.link_status)
		redial();
	/* memif's counts are read through state that a disconnection clears. It misses nothing. */
	if (!profile.memif)
		rte_eth_stats_get(port_id, &statistics);
	ring_missed += sockets_take_missed();
	/* A memif server must look usable before its client has started, or no program would wait.
	 */
	*status = (struct ethdev_status){
		.up = link.link_status || profile.memif,
		.speed_mbps = link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed,
		.missed = statistics.imissed + ring_missed,
	};
	for (unsigned int id = 0; id < queue_count; id++)
		status->discarded += load_relaxed(&queues[id]->discarded);
}

static void check(struct ethdev_status *status)
{
	pthread_mutex_lock(&control_lock);
	if (!ended)
		read_status(status);
	pthread_mutex_unlock(&control_lock);
}

static void follow(bool up, const union ibv_gid *addresses, unsigned int count)
{
	for (unsigned int id = 0; id < queue_count; id++)
		store_relaxed(&queues[id]->cut, !up);
	pthread_mutex_lock(&control_lock);
	sockets_clear_errors();
	xdp_set_addresses(addresses, count);
	pthread_mutex_unlock(&control_lock);
}

static void stop(void)
{
	pthread_mutex_lock(&control_lock);
	ended = true;
	if (profile.memif)
		memif_remove_socket(profile.device);
	/* Only a real device could go on writing to memory after the process has gone. */
	if (kind == ETHDEV_PCI) {
		set_started(false);
		rte_eth_dev_stop(port_id);
		rte_eth_dev_close(port_id);
	}
	pthread_mutex_unlock(&control_lock);
}

EXPORT const struct ethdev_ops uroce_ethdev = {
	.version = UROCE_VERSION,
	.prepare = prepare,
	.open = open_port,
	.explain = failure_text,
	.check = check,
	.follow = follow,
	.map = iommu_map,
	.unmap = iommu_unmap,
	.stop = stop,
};
