/* SPDX-License-Identifier: BSD-3-Clause */
/* What the device says about itself. The sysfs view says the same. */
#pragma once

#include <stdint.h>

/* The speed that the port's width and lane speed stand for. The adapter must be running. */
uint32_t describe_speed_mbps(void);

/* Starts the adapter, which a forked child needs, if the port exists. Returns 0 or -errno. */
int reach_port(uint32_t port_number);
