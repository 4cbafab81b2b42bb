/* SPDX-License-Identifier: BSD-3-Clause */
/* The model's control path. DPDK's ethdev layer refuses calls that are out of order. */
#include <err.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_malloc.h>

#include "stack/base/clock.h"
#include "stack/wire/headers.h"
#include "test/drivers/ethdev/model/model.h"
#include "test/drivers/ethdev/model/sdk.h"

struct model model;

static bool started;

/* The text after "NAME=", or an empty one. */
static const char *find_argument(const char *arguments, const char *name)
{
	for (const char *at = arguments; (at = strstr(at, name)); at++)
		if ((at == arguments || at[-1] == ',') && at[strlen(name)] == '=')
			return at + strlen(name) + 1;
	return "";
}

static int describe(struct sdk_port *port UNUSED, struct rte_eth_dev_info *info)
{
	info->max_mac_addrs = 1;
	info->max_rx_queues = info->max_tx_queues = MODEL_QUEUES;
	info->flow_type_rss_offloads = RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP;
	info->rx_offload_capa = model.habits.vlan_filter ? RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0;
	info->tx_offload_capa = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	info->rx_desc_lim.nb_max = model.habits.ring ?: MODEL_RING_MAX;
	info->max_mtu = model.habits.mtu ?: 9000;
	info->max_rx_pktlen = info->max_mtu + RTE_ETHER_HDR_LEN;
	return 0;
}

static int configure(struct sdk_port *port)
{
	model.queue_count = port->data->rx_queue_count;
	model.takes_tags = !model.habits.vlan_filter;
	return model.queue_count > 1 &&
			       port->data->configuration.rxmode.mq_mode != RTE_ETH_MQ_RX_RSS
		       ? -EINVAL
		       : 0;
}

static int set_up_receiving(struct sdk_port *port, uint16_t id, uint16_t descriptors,
			    unsigned int socket UNUSED, const struct rte_eth_rxconf *wanted UNUSED,
			    struct rte_mempool *pool)
{
	model.cable->adopt(pool);
	model.queues[id].id = id;
	model.queues[id].pool = pool;
	model.ring_size = descriptors;
	port->data->rx_queues[id] = &model.queues[id];
	return 0;
}

static int set_up_sending(struct sdk_port *port, uint16_t id, uint16_t descriptors,
			  unsigned int socket UNUSED, const struct rte_eth_txconf *wanted UNUSED)
{
	model.queues[id].sent_max = model.habits.hoard ?: descriptors;
	port->data->tx_queues[id] = &model.queues[id];
	return 0;
}

/* Like vmxnet3, it starts with as many buffers as it can get. */
static int start(struct sdk_port *port UNUSED)
{
	for (unsigned int i = 0; i < model.queue_count; i++) {
		struct held_buffers *posted = &model.queues[i].posted;

		if (!model.queues[i].pool)
			return -EINVAL;
		posted->first = posted->end = 0;
		while (posted->end < model.ring_size * (model.habits.fill ?: 1) &&
		       (posted->each[posted->end] = rte_pktmbuf_alloc(model.queues[i].pool)))
			posted->end++;
	}
	model.link_up_ns = clock_now_ns() + model.habits.link_ms * MILLISECOND;
	model.cable->set_running(started = true);
	return 0;
}

static int stop(struct sdk_port *port UNUSED)
{
	model.cable->set_running(started = false);
	for (unsigned int i = 0; i < model.queue_count; i++) {
		model_free_held(&model.queues[i].posted, 0);
		model_free_held(&model.queues[i].sent, 0);
	}
	model.hung = model.takes_roce = false;
	return 0;
}

static int close_port(struct sdk_port *port UNUSED)
{
	return 0;
}

/* A model that never asks for one has no reset, as most physical functions have none. */
static int reset(struct sdk_port *port UNUSED)
{
	if (!model.habits.reset_at)
		return -ENOTSUP;
	if (model.habits.reset_faults && model.habits.reset_faults--)
		return -EIO;
	for (; model.queue_count; model.queue_count--)
		model.queues[model.queue_count - 1].pool = NULL;
	model.dead = false;
	return 0;
}

static int update_link(struct sdk_port *port, int wait UNUSED)
{
	port->data->link =
		(struct rte_eth_link){.link_speed = RTE_ETH_SPEED_NUM_100G,
				      .link_status = started && clock_now_ns() >= model.link_up_ns};
	return 0;
}

static int read_statistics(struct sdk_port *port UNUSED, struct rte_eth_stats *statistics)
{
	statistics->imissed = model.cable->missed();
	return 0;
}

static int filter_vlan(struct sdk_port *port UNUSED, uint16_t vlan UNUSED, int on)
{
	model.takes_tags = on;
	model.cable->set_running(started);
	return 0;
}

/* As on mlx5, only before the start. */
static int isolate(struct sdk_port *port UNUSED, int on, struct rte_flow_error *error UNUSED)
{
	model.isolated = on;
	return started ? -EBUSY : 0;
}

/* It knows one rule: RoCE over IPv4, spread over all the queues. A stop forgets it. */
static struct rte_flow *create_flow(struct sdk_port *port UNUSED, const struct rte_flow_attr *where,
				    const struct rte_flow_item *pattern,
				    const struct rte_flow_action *actions,
				    struct rte_flow_error *error UNUSED)
{
	const struct rte_flow_action_rss *spread = actions->conf;
	const struct rte_flow_item_udp *udp = pattern[2].spec;

	if (!started || !where->ingress || actions->type != RTE_FLOW_ACTION_TYPE_RSS ||
	    spread->queue_num != model.queue_count) {
		rte_errno = EINVAL;
		return NULL;
	}
	model.takes_roce |= pattern[1].type == RTE_FLOW_ITEM_TYPE_IPV4 &&
			    pattern[2].type == RTE_FLOW_ITEM_TYPE_UDP &&
			    udp->hdr.dst_port == htobe16(ROCE_UDP_PORT);
	model.cable->set_running(true);
	return (struct rte_flow *)&model;
}

#define AT(slot, function) [slot] = (sdk_operation *)(function)

static int give_flow_operations(struct sdk_port *port UNUSED, const void **table)
{
	static sdk_operation *const operations[SDK_SLOTS] = {AT(SDK_FLOW_CREATE, create_flow),
							     AT(SDK_FLOW_ISOLATE, isolate)};

	*table = operations;
	return 0;
}

static void plug_in(const char *arguments)
{
	const char *wire = find_argument(arguments, "wire");

#define READ(name) .name = strtoul(find_argument(arguments, #name), NULL, 10),
	model.habits = (struct habits){MODEL_HABITS(READ)};
	model.cable = *wire ? cable_to_wire(strndupa(wire, strcspn(wire, ","))) : &cable_to_card;
}

static int probe(void *vdev)
{
	static sdk_operation *const operations[SDK_SLOTS] = {
		AT(SDK_CONFIGURE, configure),
		AT(SDK_START, start),
		AT(SDK_STOP, stop),
		AT(SDK_CLOSE, close_port),
		AT(SDK_RESET, reset),
		AT(SDK_LINK_UPDATE, update_link),
		AT(SDK_STATISTICS, read_statistics),
		AT(SDK_DESCRIBE, describe),
		AT(SDK_VLAN_FILTER, filter_vlan),
		AT(SDK_RX_QUEUE_SETUP, set_up_receiving),
		AT(SDK_TX_QUEUE_SETUP, set_up_sending),
		AT(SDK_FLOW_OPERATIONS, give_flow_operations),
	};
	struct sdk_generic_device *device = &((struct sdk_vdev *)vdev)->generic;
	struct sdk_port *port = model.port = rte_eth_dev_allocate(device->name);
	struct rte_ether_addr mac = {0};
	uint16_t id;

	plug_in(rte_dev_devargs((struct rte_device *)device)->args ?: "");
	port->receive = model_receive;
	port->transmit = model_transmit;
	port->rx_descriptor_status = model_descriptor_status;
	port->operations = operations;
	port->device = device;
	port->data->macs = rte_malloc(NULL, sizeof(mac), 0);
	*port->data->macs = (struct rte_ether_addr){{0x02, [5] = 1 + model.habits.end}};
	rte_eth_dev_probing_finish(port);
	if (rte_eth_dev_get_port_by_name(device->name, &id) || rte_eth_macaddr_get(id, &mac) ||
	    !rte_is_same_ether_addr(&mac, port->data->macs))
		errx(EXIT_FAILURE, "this DPDK's driver ABI is not that of sdk.h");
	return 0;
}

static int remove_port(void *vdev)
{
	struct sdk_port *port = rte_eth_dev_allocated(((struct sdk_vdev *)vdev)->generic.name);

	return port ? rte_eth_dev_release_port(port) : 0;
}

__attribute__((constructor)) static void register_driver(void)
{
	static struct sdk_driver driver = {
		.generic.name = "net_model", .probe = probe, .remove = remove_port};

	rte_vdev_register(&driver);
}
