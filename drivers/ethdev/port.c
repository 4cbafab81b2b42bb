/* SPDX-License-Identifier: BSD-3-Clause */
/* The life of the one port: probing, starting, watching its link, resetting and stopping. */
#include <numa.h>
#include <pthread.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include "drivers/ethdev/chain.h"
#include "drivers/ethdev/drivers.h"
#include "drivers/ethdev/eal.h"
#include "drivers/ethdev/failure.h"
#include "drivers/ethdev/iommu.h"
#include "drivers/ethdev/memif.h"
#include "drivers/ethdev/memif_control.h"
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
#define RECEIVE_RING_MIN 256
/* A NIC that has a link and sends nothing for this long has hung: no pause lasts as long. */
#define HANG_NS SECOND
#define RESET_RETRY_NS SECOND

/* When a queue was first seen in its present stall. */
struct stall {
	uint64_t stalled_ns;
	uint64_t seen_ns;
};

static struct ethdev_request asked;
static struct profile profile;
static uint16_t port_id;
static struct queue_terms terms;
static struct port_queue *queues[ETHDEV_QUEUES_MAX];
static struct stall stalls[ETHDEV_QUEUES_MAX];
static _Atomic unsigned int queue_count;
static bool memif_client;
static uint64_t redial_ns;
static uint64_t ring_missed;
static uint16_t kernel_mtu; /* what the port had before: mlx5 shares it with the kernel */
static atomic_bool driver_wants_reset;
static uint64_t reset_again_ns; /* 0 unless the last reset failed */
/* Orders the shutting and opening of the queues, which the EAL's thread does too. */
static pthread_mutex_t gate_lock = PTHREAD_MUTEX_INITIALIZER;
/* DPDK takes one control call at a time. This is taken before `gate_lock`. */
static pthread_mutex_t control_lock = PTHREAD_MUTEX_INITIALIZER;
static bool ended;

/* DPDK takes a burst on a stopped port for a bug. */
static void set_open(bool open)
{
	pthread_mutex_lock(&gate_lock);
	if (open)
		queues_open(queues, queue_count);
	else
		queues_shut(queues, queue_count);
	pthread_mutex_unlock(&gate_lock);
}

static bool is_nic(void)
{
	return !profile.memif && !profile.socket_family;
}

static int prepare(const struct ethdev_request *request)
{
	failure_forget();
	if (!eal_is_foreign())
		failure_listen(request->debug);
	return eal_start(request);
}

/*
 * Some drivers give a device's ports names of their own, so it is the device that is compared. A
 * port with an MTU in its configuration is in use by the application.
 */
static bool find_port(void)
{
	size_t length = strcspn(profile.device, ",");
	struct rte_eth_conf configuration;

	RTE_ETH_FOREACH_DEV(port_id)
	{
		struct rte_eth_dev_info device;
		const char *name = rte_eth_dev_info_get(port_id, &device) || !device.device
					   ? ""
					   : rte_dev_name(device.device);

		if (strlen(name) == length && !strncmp(name, profile.device, length))
			return !rte_eth_dev_conf_get(port_id, &configuration) &&
			       !configuration.rxmode.mtu;
	}
	port_id = rte_eth_find_next(0);
	return !eal_is_foreign() && rte_eth_dev_is_valid_port(port_id);
}

static int explain_no_port(void)
{
	if (eal_is_foreign() && !profile.socket_family)
		return fail(
			-ENODEV,
			"this program's own DPDK uses it, or cannot: hold the port with `uroce serve`");
	if (asked.kind == ETHDEV_PCI && drivers_include("net_ice"))
		return fail(
			-ENODEV,
			"the ice driver did not take it: install its DDP package as /lib/firmware/intel/ice/ddp/ice.pkg, or do without RSS by adding ,safe-mode-support=1 to --pci");
	if (asked.kind == ETHDEV_PCI)
		return fail(-ENODEV, "no DPDK driver took it: install its librte-net package, and "
				     "check the IOMMU and the rights to /dev/vfio");
	if (profile.socket_family)
		return fail(-ENODEV,
			    "DPDK could not attach to it: raise `ulimit -l` to 8192 for each "
			    "lcore, or try another --driver");
	return fail(-ENODEV, "DPDK could not make %s: check its name and arguments",
		    profile.device);
}

/* An EAL of our own has probed the PCI device already. A port with an owner is hidden from others.
 */
static int probe(void)
{
	struct rte_eth_dev_owner owner = {.name = "uroce"};
	bool pci = asked.kind == ETHDEV_PCI;
	int error = !pci || eal_is_foreign() ? rte_dev_probe(profile.device) : 0;

	if ((error && !pci) || !find_port())
		return explain_no_port();
	if (!rte_eth_dev_owner_new(&owner.id))
		rte_eth_dev_owner_set(port_id, &owner);
	rte_eth_dev_get_mtu(port_id, &kernel_mtu);
	return 0;
}

static int set_up_queue(const struct port_queue *queue)
{
	int error =
		nic_set_up_queue(port_id, queue->id, &profile, queue->pool->socket_id, queue->pool);

	if (!error)
		return 0;
	return fail(
		error, "queue %u could not be set up (%s): %s", queue->id, strerror(-error),
		asked.kind == ETHDEV_AF_XDP
			? "af_xdp needs CAP_SYS_ADMIN and CAP_IPC_LOCK, and an interface that takes XDP; or use --driver af_packet"
			: "see UROCE_LOG=debug");
}

/* A queue is not on the EAL's heap, since engines poll it even after that has gone. */
static struct port_queue *allocate_queue(int numa_node)
{
	return numa_node >= 0 && numa_available() >= 0
		       ? numa_alloc_onnode(sizeof(struct port_queue), numa_node)
		       : numa_alloc(sizeof(struct port_queue));
}

static int add_queue(uint16_t id, int numa_node)
{
	unsigned int buffers = profile.receive_ring + profile.transmit_ring + profile.ring_buffers +
			       4 * (QUEUE_BATCH + LINK_BURST) + CHAIN_EXTRA * QUEUE_BATCH;
	bool from_heap = asked.kind == ETHDEV_PCI ||
			 (rte_eal_has_hugepages() &&
			  (is_nic() || !eal_is_foreign() || profile.ring_buffers));
	struct rte_mempool *pool =
		pool_create(id, buffers, profile.buffer_size, numa_node, from_heap);
	struct port_queue *queue = pool ? allocate_queue(numa_node) : NULL;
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
	error = set_up_queue(queue);
	if (error)
		return error;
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

	set_open(false);
	rte_eth_dev_stop(port_id);
	error = rte_eth_dev_start(port_id);
	set_open(!error && !profile.memif); /* see memif_control.h */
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
	if (!read_link().link_status && clock_now_ns() >= redial_ns &&
	    memif_has_server(profile.device) && !restart())
		redial_ns = clock_now_ns() + MEMIF_HANDSHAKE_NS;
}

static int start_memif(void)
{
	static struct memif_gate gate = {0, profile.device, &control_lock, set_open};
	uint64_t deadline_ns = clock_now_ns() + MEMIF_LINK_WAIT_NS;
	int error = nic_set_flow_control(port_id, &asked);

	if (error)
		return error;
	memif_client = !memif_is_server(profile.device);
	gate.port_id = port_id;
	error = (memif_client ? 0 : restart()) ?: memif_control_start(&gate);
	if (error)
		return fail(error, "it did not start (%s): see UROCE_LOG=debug", strerror(-error));
	while (memif_client && !memif_control_is_held() && clock_now_ns() < deadline_ns) {
		pthread_mutex_lock(&control_lock);
		redial();
		pthread_mutex_unlock(&control_lock);
		usleep(LINK_POLL_US);
	}
	return 0;
}

static int start_sockets(void)
{
	int error;

	/* A starting port imposes its own idea of this on the interface. */
	if (sockets_are_promiscuous(asked.name))
		rte_eth_promiscuous_enable(port_id);
	error = sockets_withhold(restart);
	if (error)
		return fail(error, "it did not start (%s): see UROCE_LOG=debug", strerror(-error));
	if (asked.kind == ETHDEV_AF_XDP)
		return xdp_adopt(asked.name);
	error = sockets_tune();
	return error ? fail(error, "its filter was refused (%s)", strerror(-error)) : 0;
}

static int set_up_queues(void)
{
	int error = 0;

	for (unsigned int id = 0; !error && id < queue_count; id++)
		error = set_up_queue(queues[id]);
	return error;
}

/* Some drivers, such as vmxnet3, fill two rings of the size that they are given. */
static int start_with_buffers_to_spare(void)
{
	int error = restart();

	while ((error == -ENOMEM || (!error && queues[0]->stack->count < profile.transmit_ring)) &&
	       profile.receive_ring > RECEIVE_RING_MIN) {
		set_open(false);
		rte_eth_dev_stop(port_id);
		profile.receive_ring /= 2;
		error = set_up_queues() ?: restart();
	}
	return error ? fail(error, "it did not start (%s): see UROCE_LOG=debug", strerror(-error))
		     : 0;
}

static int start_nic(void)
{
	int error = start_with_buffers_to_spare();

	/* Beyond the window, which a sender like us keeps within. */
	profile.congested_depth = profile.receive_ring / 2;
	if (profile.isolated)
		return error ?: nic_take_roce(port_id, &profile);
	if (!error)
		error = nic_admit_vlan(port_id, profile.vlan)
				?: nic_set_flow_control(port_id, &asked);
	/* Neighbour discovery and UD groups need it; a port without a filter has it anyway. */
	if (!error)
		rte_eth_allmulticast_enable(port_id);
	return error;
}

static int hear_reset(uint16_t id UNUSED, enum rte_eth_event_type type UNUSED,
		      void *argument UNUSED, void *result UNUSED)
{
	driver_wants_reset = true;
	return 0;
}

static int start(void)
{
	uint64_t deadline_ns = clock_now_ns() + NIC_LINK_WAIT_NS;
	int error;

	if (!is_nic())
		return profile.memif ? start_memif() : start_sockets();
	rte_eth_dev_callback_register(port_id, RTE_ETH_EVENT_INTR_RESET, hear_reset, NULL);
	error = start_nic();
	while (!error && !read_link().link_status && clock_now_ns() < deadline_ns)
		usleep(LINK_POLL_US);
	return error;
}

static void close_port(void)
{
	set_open(false);
	rte_eth_dev_stop(port_id);
	if (asked.kind == ETHDEV_PCI && kernel_mtu != profile.driver_mtu)
		rte_eth_dev_set_mtu(port_id, kernel_mtu);
	rte_eth_dev_close(port_id);
}

static void undo_open(void)
{
	struct rte_eth_dev_info device = {0};

	if (rte_eth_dev_info_get(port_id, &device))
		device.device = NULL;
	close_port();
	sockets_forget();
	if (device.device)
		rte_dev_remove(device.device);
	while (queue_count) {
		struct port_queue *queue = queues[--queue_count];

		rte_mempool_free(queue->pool);
		numa_free(queue, sizeof(*queue));
	}
}

static void describe(struct ethdev_port *port)
{
	rte_eth_macaddr_get(port_id, (struct rte_ether_addr *)port->mac);
	port->kind = asked.kind;
	port->link_mtu = profile.link_mtu;
	port->queue_count = queue_count;
	for (unsigned int id = 0; id < queue_count; id++) {
		/* A NIC's peer is taken to be like us, and to need half its ring for other senders.
		 */
		queues[id]->tx.window = profile.window ?: profile.receive_ring / 2U;
		queues[id]->tx.burst = is_nic() ? 2 * QUEUE_BATCH : 0;
		port->receivers[id] = &queues[id]->rx;
		port->senders[id] = &queues[id]->tx;
	}
}

static int open_port(const struct ethdev_request *request, struct ethdev_port *port)
{
	int error = prepare(request) ?: profile_choose(&profile, request);

	asked = *request;
	if (!error && asked.kind == ETHDEV_AF_XDP)
		error = xdp_make_room(request->name);
	if (error)
		return error;
	failure_forget();
	/* The driver never takes its listener from the EAL, which then crashes as it is cleaned up.
	 */
	if (profile.memif && memif_is_server(profile.device) && eal_is_foreign())
		return fail(
			-EOPNOTSUPP,
			"a memif server cannot join this program's own DPDK: hold the port with `uroce serve`, or make it the client");
	sockets_begin(profile.socket_family);
	if (profile.memif)
		memif_remove_stale_socket(profile.device);
	error = probe();
	if (error)
		return error;
	if (profile.memif)
		memif_restrict_socket(profile.device);
	port->numa_node =
		asked.kind == ETHDEV_PCI ? rte_eth_dev_socket_id(port_id) : request->numa_node;
	terms = (struct queue_terms){port_id, &profile, request->guard, purge};
	error = nic_configure(port_id, &profile);
	for (unsigned int id = 0; !error && id < profile.queues; id++)
		error = add_queue(id, port->numa_node);
	if (!error)
		error = start();
	if (error)
		undo_open();
	else
		describe(port);
	return error;
}

/* An engine's clock may lag, so a stall is timed from when it was first seen here. */
static bool has_hung(unsigned int id, uint64_t now_ns)
{
	uint64_t stalled_ns = load_relaxed(&queues[id]->stalled_ns);

	if (stalled_ns != stalls[id].stalled_ns)
		stalls[id] = (struct stall){stalled_ns, now_ns};
	return stalled_ns && now_ns >= stalls[id].seen_ns + HANG_NS;
}

static void read_status(struct ethdev_status *status)
{
	struct rte_eth_link link = read_link();
	struct rte_eth_stats statistics = {0};
	uint64_t now_ns = clock_now_ns();

	if (memif_client)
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
		.needs_reset = driver_wants_reset,
	};
	for (unsigned int id = 0; id < queue_count; id++) {
		status->discarded += load_relaxed(&queues[id]->discarded);
		status->shortages += load_relaxed(&queues[id]->shortages);
		status->needs_reset |= is_nic() && has_hung(id, now_ns) && link.link_status;
	}
}

static void check(struct ethdev_status *status)
{
	pthread_mutex_lock(&control_lock);
	if (ended || reset_again_ns) {
		status->up = false;
		status->needs_reset = !ended && clock_now_ns() >= reset_again_ns;
	} else {
		read_status(status);
	}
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

static int keep_to(const struct block_set *blocks)
{
	int error;

	pthread_mutex_lock(&control_lock);
	error = asked.kind == ETHDEV_AF_XDP ? xdp_keep_to(blocks) : sockets_keep_to(blocks);
	pthread_mutex_unlock(&control_lock);
	return error;
}

static void park(unsigned int queue, bool parked)
{
	queue_park(queues[queue], parked);
}

/* A reset leaves the port as it was when probed. One that cannot be reset is started anew. */
static int reset_nic(void)
{
	int error;

	driver_wants_reset = false;
	failure_forget();
	set_open(false);
	rte_eth_dev_stop(port_id);
	error = rte_eth_dev_reset(port_id);
	if (error && error != -ENOTSUP)
		return fail(error, "its driver could not reset it (%s)", strerror(-error));
	error = error ? 0 : nic_configure(port_id, &profile) ?: set_up_queues();
	return error ?: start_nic();
}

static int reset(void)
{
	int error;

	pthread_mutex_lock(&control_lock);
	error = ended ? 0 : reset_nic();
	reset_again_ns = error ? clock_now_ns() + RESET_RETRY_NS : 0;
	pthread_mutex_unlock(&control_lock);
	return error;
}

static void stop(void)
{
	pthread_mutex_lock(&control_lock);
	if (profile.memif) {
		memif_control_stop();
		memif_remove_socket(profile.device);
	}
	/* A real device could go on writing to memory, and an EAL cannot clean up a started port.
	 */
	if (asked.kind == ETHDEV_PCI || eal_is_foreign())
		close_port();
	sockets_forget();
	ended = true;
	pthread_mutex_unlock(&control_lock);
}

EXPORT const struct ethdev_ops uroce_ethdev = {
	.version = UROCE_VERSION,
	.prepare = prepare,
	.open = open_port,
	.explain = failure_text,
	.check = check,
	.follow = follow,
	.keep_to = keep_to,
	.map = iommu_map,
	.unmap = iommu_unmap,
	.park = park,
	.reset = reset,
	.stop = stop,
};
