/* SPDX-License-Identifier: BSD-3-Clause */
/* What the driver of a kernel interface says of its hardware. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct hardware {
	char bus_address[32]; /* empty for a veth or the like */
	unsigned int receive_queues;
	bool tells_queues;   /* otherwise it is taken to have one */
	bool lends_frames;   /* it passes XDP programs down, to other interfaces that receive for it
			      */
	bool combined;	     /* each of them goes with a transmit queue */
	uint32_t speed_mbps; /* 0 when unknown */
	int numa_node;	     /* -1 when unknown */
};

struct hardware ethtool_describe(const char *interface);
