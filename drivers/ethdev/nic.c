/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/nic.h"

#include <rte_ethdev.h>
#include <rte_flow.h>

#include "drivers/ethdev/failure.h"
#include "drivers/ethdev/iommu.h"
#include "stack/wire/headers.h"

#define PRIORITY_COUNT 8
/* e1000 fills buffers by powers of two, and would split a longer frame over two of 4096 bytes. */
#define E1000_SHORT_MTU (4096 - RTE_ETHER_HDR_LEN - RTE_VLAN_HLEN - RTE_ETHER_CRC_LEN)
#define E1000_LONG_BUFFER_SIZE (BUFFER_OVERHEAD + 8192)

static bool is_e1000(const struct rte_eth_dev_info *device)
{
	return !strcmp(device->driver_name, "net_e1000_em");
}

/*
 * Taking a payload back needs a driver that tells when its last descriptor is done, and that can
 * empty a queue that is stuck. e1000 can stop only the whole port, so it gets one queue.
 */
static int allow_dma(const struct rte_eth_dev_info *device, struct profile *profile)
{
	if (!is_e1000(device) && strcmp(device->driver_name, "net_ice") != 0 &&
	    strcmp(device->driver_name, "net_i40e") != 0)
		return fail(
			-EOPNOTSUPP,
			"only ice, i40e and e1000 send from registered memory, and this is %s: drop --zero-copy",
			device->driver_name);
	if (!iommu_is_in_use())
		return fail(
			-EOPNOTSUPP,
			"sending from registered memory needs an IOMMU: bind it to vfio-pci, or drop --zero-copy");
	if (is_e1000(device))
		profile->queues = 1;
	return 0;
}

static void choose_offloads(struct rte_eth_conf *configuration,
			    const struct rte_eth_dev_info *device, const struct profile *profile)
{
	/* The UDP source port follows the flow label, so hashing it spreads connections. */
	uint64_t hashed = device->flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);

	if (profile->queues > 1 && hashed) {
		configuration->rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		configuration->rx_adv_conf.rss_conf.rss_hf = hashed;
	}
	configuration->rxmode.offloads = device->rx_offload_capa & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM;
	if (profile->vlan)
		configuration->rxmode.offloads |=
			device->rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	/*
	 * Any transmit offload but fast freeing takes i40e off its vector path, and ice off its
	 * fastest. That is too much to pay for the IPv4 checksum, which is one addition.
	 */
	configuration->txmode.offloads =
		device->tx_offload_capa &
		(profile->reader == READER_NONE ? RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE
						: RTE_ETH_TX_OFFLOAD_MULTI_SEGS);
}

/* A driver that states its MTU knows its own overhead, which need not be the usual. */
static unsigned int largest_mtu(const struct rte_eth_dev_info *device)
{
	if (device->max_mtu < device->max_rx_pktlen && device->max_mtu != UINT16_MAX)
		return device->max_mtu;
	return device->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;
}

int nic_configure(uint16_t port_id, struct profile *profile)
{
	struct rte_eth_conf configuration = {0};
	struct rte_eth_dev_info device;
	int error = rte_eth_dev_info_get(port_id, &device);

	if (error)
		return fail(error, "its driver does not answer (%s)", strerror(-error));
	error = profile->isolated ? rte_flow_isolate(port_id, true, NULL) : 0;
	if (error)
		return fail(error,
			    "its driver cannot leave other frames to the kernel (%s): use --iface",
			    strerror(-error));
	if (profile->driver_mtu > largest_mtu(&device)) {
		if (!profile->mtu_is_default)
			return fail(-EINVAL, "it cannot carry an MTU of %u: give --mtu %u or less",
				    profile->driver_mtu, largest_mtu(&device));
		profile->link_mtu = profile->driver_mtu = largest_mtu(&device);
	}
	configuration.rxmode.mtu = profile->driver_mtu;
	error = profile->reader == READER_NIC ? allow_dma(&device, profile) : 0;
	if (error)
		return error;
	profile->queues = MIN(profile->queues, MIN(device.max_rx_queues, device.max_tx_queues));
	if (is_e1000(&device) && profile->driver_mtu > E1000_SHORT_MTU)
		profile->buffer_size = E1000_LONG_BUFFER_SIZE;
	choose_offloads(&configuration, &device, profile);
	error = rte_eth_dev_configure(port_id, profile->queues, profile->queues, &configuration);
	if (!error && profile->driver_mtu)
		error = rte_eth_dev_adjust_nb_rx_tx_desc(port_id, &profile->receive_ring,
							 &profile->transmit_ring);
	if (error)
		return fail(error,
			    "it refused %u queues with an MTU of %u (%s): try fewer --lcores "
			    "or a lower --mtu",
			    profile->queues, profile->link_mtu, strerror(-error));
	return 0;
}

int nic_set_up_queue(uint16_t port_id, uint16_t id, const struct profile *profile, int socket,
		     struct rte_mempool *pool)
{
	struct rte_eth_dev_info device;
	int error = rte_eth_dev_info_get(port_id, &device);

	/* Otherwise the NIC would report on only one frame in many, and never on the last. */
	if (profile->reader == READER_NIC)
		device.default_txconf.tx_rs_thresh = 1;
	return error ?: rte_eth_rx_queue_setup(port_id, id, profile->receive_ring, socket, NULL, pool)
	       ?: rte_eth_tx_queue_setup(port_id, id, profile->transmit_ring, socket, &device.default_txconf);
}

/* A pattern that says nothing of a VLAN tag matches with or without one. */
static bool take_roce_over(uint16_t port_id, enum rte_flow_item_type ip, uint64_t hashed,
			   unsigned int queue_count)
{
	const struct rte_flow_item_udp port = {.hdr.dst_port = RTE_BE16(ROCE_UDP_PORT)};
	const struct rte_flow_item_udp mask = {.hdr.dst_port = UINT16_MAX};
	const struct rte_flow_item pattern[] = {
		{.type = RTE_FLOW_ITEM_TYPE_ETH},
		{.type = ip},
		{.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &port, .mask = &mask},
		{.type = RTE_FLOW_ITEM_TYPE_END}};
	uint16_t ids[ETHDEV_QUEUES_MAX];
	const struct rte_flow_action_rss spread = {
		.types = hashed, .queue_num = queue_count, .queue = ids};
	const struct rte_flow_action actions[] = {{RTE_FLOW_ACTION_TYPE_RSS, &spread},
						  {.type = RTE_FLOW_ACTION_TYPE_END}};

	for (unsigned int id = 0; id < queue_count; id++)
		ids[id] = id;
	return rte_flow_create(port_id, &(struct rte_flow_attr){.ingress = true}, pattern, actions,
			       &(struct rte_flow_error){0});
}

int nic_take_roce(uint16_t port_id, const struct profile *profile)
{
	if (take_roce_over(port_id, RTE_FLOW_ITEM_TYPE_IPV4, RTE_ETH_RSS_NONFRAG_IPV4_UDP,
			   profile->queues) &&
	    take_roce_over(port_id, RTE_FLOW_ITEM_TYPE_IPV6, RTE_ETH_RSS_NONFRAG_IPV6_UDP,
			   profile->queues))
		return 0;
	return fail(-rte_errno ?: -EINVAL, "it refused a flow rule for RoCE (%s): use --iface",
		    rte_strerror(rte_errno));
}

/* A virtual function gets no tagged frame until it has asked for the VLAN. */
int nic_admit_vlan(uint16_t port_id, uint16_t vlan)
{
	struct rte_eth_dev_info device;
	int error = rte_eth_dev_info_get(port_id, &device);

	if (!error && vlan && device.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER)
		error = rte_eth_dev_vlan_filter(port_id, vlan, true);
	if (error)
		return fail(error, "it refused VLAN %u (%s): allow that on its physical function",
			    vlan, strerror(-error));
	return 0;
}

/* The port's own water marks and pause time are kept. */
int nic_set_flow_control(uint16_t port_id, const struct ethdev_request *request)
{
	struct rte_eth_pfc_conf control = {0};
	int error;

	if (request->pause == ETHDEV_UNSET && !request->lossless_priorities)
		return 0;
	error = rte_eth_dev_flow_ctrl_get(port_id, &control.fc);
	control.fc.mode = request->pause == ETHDEV_ON ? RTE_ETH_FC_FULL : RTE_ETH_FC_NONE;
	if (!error)
		error = rte_eth_dev_flow_ctrl_set(port_id, &control.fc);
	control.fc.mode = RTE_ETH_FC_FULL;
	for (; !error && control.priority < PRIORITY_COUNT; control.priority++)
		if (request->lossless_priorities >> control.priority & 1)
			error = rte_eth_dev_priority_flow_ctrl_set(port_id, &control);
	if (error)
		return fail(error, "its driver cannot set that flow control (%s): drop %s",
			    strerror(-error), request->lossless_priorities ? "--pfc" : "--pause");
	return 0;
}
