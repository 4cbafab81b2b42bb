/* SPDX-License-Identifier: BSD-3-Clause */
/* Configuring a DPDK port: its MTU, RSS, offloads and flow control. Calls give 0 or -errno. */
#pragma once

#include <rte_mempool.h>

#include "drivers/ethdev/profile.h"

/* Also trims the profile's queues and rings to what the port has. */
int nic_configure(uint16_t port_id, struct profile *profile);

int nic_set_up_queue(uint16_t port_id, uint16_t id, const struct profile *profile, int socket,
		     struct rte_mempool *pool);

/* The rest are for a port that has started. An isolated one gets nothing before the first. */
int nic_take_roce(uint16_t port_id, const struct profile *profile);
int nic_admit_vlan(uint16_t port_id, uint16_t vlan);
int nic_set_flow_control(uint16_t port_id, const struct ethdev_request *request);
