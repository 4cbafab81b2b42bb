/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings of the port, parsed and checked. */
#pragma once

#include <string.h>

#include "drivers/ethdev/ethdev.h"
#include "stack/base/settings.h"
#include "stack/net/netdev.h"

#define PLAN_ADDRESSES_MAX 16

enum port_choice {
	PORT_NONE,
	PORT_SHARED, /* --iface */
	PORT_PCI,
	PORT_VDEV,
};

struct prefix {
	union ibv_gid address;
	unsigned int length;
};

struct plan {
	const struct settings *settings;
	enum port_choice choice;
	char device[512]; /* the interface, or the device and its arguments */

	/* Of a shared interface. */
	struct netdev iface;
	bool isolated;	 /* it is a PCI port's, whose DPDK driver takes only the RoCE frames */
	bool udp;	 /* through the kernel's sockets, rather than as raw frames */
	bool may_be_raw; /* no driver was named, so raw frames may stand in */
	unsigned int socket_buffer_bytes;

	/* Of an owned port. */
	struct prefix addresses[PLAN_ADDRESSES_MAX];
	unsigned int address_count;
	union ibv_gid gateways[2];
	unsigned int gateway_count;
	unsigned int vlan;
	unsigned int link_mtu; /* 0 for the port's default */
	enum ethdev_switch pause;
	enum ethdev_switch zero_copy;
	uint8_t lossless_priorities;
};

/* Also puts the QoS maps in force. Returns 0, or -errno after one line with the cause and fix. */
int plan_read(struct plan *plan, const struct settings *settings);

/* Whether the kernel is on the port's wire too: also under a virtual device such as af_packet. */
static inline bool plan_is_on_kernel_interface(const struct plan *plan)
{
	return plan->choice == PORT_SHARED || plan->isolated ||
	       (plan->choice == PORT_VDEV && strstr(plan->device, "iface="));
}
