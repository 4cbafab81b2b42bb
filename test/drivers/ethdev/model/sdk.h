/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a driver shares with DPDK 22.11's ethdev layer and vdev bus. Debian ships no headers for
 * writing one, so this declares as much of that ABI as the model uses. The probe checks the layout.
 */
#pragma once

#include <rte_ethdev.h>
#include <rte_flow.h>

/* A bus links each of these by a TAILQ entry, which is two pointers. */
struct sdk_driver {
	void *bus_link[2];
	struct sdk_driver_name {
		void *link[2];
		const char *name;
		const char *alias;
	} generic;
	int (*probe)(void *vdev);
	int (*remove)(void *vdev);
	void *unused[3];
};

struct sdk_vdev {
	void *bus_link[2];
	struct sdk_generic_device {
		void *link[2];
		const char *name;
		const char *bus_info;
		const struct sdk_driver_name *driver;
	} generic;
};

struct sdk_port_data {
	char name[RTE_ETH_NAME_MAX_LEN];
	void **rx_queues;
	void **tx_queues;
	uint16_t rx_queue_count;
	uint16_t tx_queue_count;
	uint16_t sriov[3];
	void *private;
	struct rte_eth_link link;
	struct rte_eth_conf configuration;
	uint16_t mtu;
	uint32_t least_buffer;
	uint64_t allocation_failures;
	struct rte_ether_addr *macs;
};

typedef void sdk_operation(void);

struct sdk_port {
	eth_rx_burst_t receive;
	eth_tx_burst_t transmit;
	void *prepare;
	void *count_received;
	eth_rx_descriptor_status_t rx_descriptor_status;
	void *tx_descriptor_status;
	struct sdk_port_data *data;
	void *process_private;
	sdk_operation *const *operations;
	struct sdk_generic_device *device;
};

/* Places in `operations`. */
enum sdk_slot {
	SDK_CONFIGURE = 0,
	SDK_START = 1,
	SDK_STOP = 2,
	SDK_CLOSE = 5,
	SDK_RESET = 6,
	SDK_LINK_UPDATE = 7,
	SDK_STATISTICS = 18,
	SDK_DESCRIBE = 24,
	SDK_VLAN_FILTER = 32,
	SDK_RX_QUEUE_SETUP = 41,
	SDK_TX_QUEUE_SETUP = 45,
	SDK_FLOW_OPERATIONS = 70,
	SDK_SLOTS = 128,
};

/* And in the table that SDK_FLOW_OPERATIONS gives. */
enum sdk_flow_slot {
	SDK_FLOW_CREATE = 1,
	SDK_FLOW_ISOLATE = 5,
};

void rte_vdev_register(struct sdk_driver *driver);
struct sdk_port *rte_eth_dev_allocate(const char *name);
void rte_eth_dev_probing_finish(struct sdk_port *port);
int rte_eth_dev_release_port(struct sdk_port *port);
struct sdk_port *rte_eth_dev_allocated(const char *name);
int rte_eth_dev_callback_process(struct sdk_port *port, enum rte_eth_event_type event,
				 void *result);
