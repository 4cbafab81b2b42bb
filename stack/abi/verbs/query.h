/* SPDX-License-Identifier: BSD-3-Clause */
/* What the device says about itself. The sysfs view says the same. */
#pragma once

#include <infiniband/verbs.h>

#define PHYSICAL_DISABLED 3
#define PHYSICAL_LINK_UP 5
#define PORT_CAPABILITIES (IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS)

/* The speed that the port's width and lane speed stand for. The adapter must be running. */
uint32_t describe_speed_mbps(void);

/* Starts the adapter, which a forked child needs, if the port exists. Returns 0 or -errno. */
int reach_port(uint32_t port_number);
