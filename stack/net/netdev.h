/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading the kernel's interfaces and their addresses. Calls return 0 or -errno. */
#pragma once

#include "stack/net/port.h"

#define LOOPBACK_IFINDEX 1

struct netdev {
	unsigned int ifindex;
	char name[IF_NAMESIZE];
	bool ethernet;
	bool loopback;
	bool has_neighbours; /* whose Ethernet addresses the kernel asks for */
	bool enabled;
	bool running; /* enabled, with a carrier */
	unsigned int mtu;
	uint8_t mac[ETH_ALEN];
	unsigned int receive_queues; /* the most that it can have */
	uint32_t xdp_program;	     /* its ID, or 0 */
	unsigned int wire;	     /* the interface under a macvlan, or 0 */
	/* Of a VLAN interface; otherwise zero. */
	unsigned int parent;
	uint16_t vlan;
	struct priority_map egress;
};

/* By `name`, or with NULL by `ifindex`. -ENODEV when there is none. */
int netdev_get(struct netdev *netdev, const char *name, unsigned int ifindex);

int netdev_each(void (*visit)(const struct netdev *netdev, void *context), void *context);

struct netdev_address {
	union ibv_gid gid;
	unsigned int ifindex;
	uint32_t created; /* in hundredths of a second since the boot */
};

int netdev_each_address(int family,
			void (*visit)(const struct netdev_address *address, void *context),
			void *context);

/* The map from priorities to traffic classes that mqprio set, if it did. */
int netdev_traffic_classes(unsigned int ifindex, struct priority_map *map);
