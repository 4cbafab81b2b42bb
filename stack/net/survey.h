/* SPDX-License-Identifier: BSD-3-Clause */
/* Works out the port's state and its GID table from what the kernel has now. */
#pragma once

#include "stack/net/port.h"

/* What the holder of the uplink knows, and the kernel does not. */
struct attachment {
	uint32_t ifindex;  /* the interface that has the addresses; 0 on the default link */
	uint32_t link_mtu; /* the most that the DPDK port carries */
	uint32_t speed_mbps;
	int32_t numa_node;
	uint16_t vlan;	   /* the tag that the holder adds to that interface's frames, or 0 */
	uint8_t held;	   /* 0 while no process drives the port */
	uint8_t by_kernel; /* it sends and receives for us, so only its own addresses work */
};

struct survey {
	struct port_info port;
	struct gid_entry gids[GID_TABLE_LENGTH];
	unsigned int gid_count;
	bool has_neighbours; /* see struct netdev */
};

/* Returns 0 or -errno. An interface that is gone is a port that is down. */
int survey_take(struct survey *survey, const struct attachment *attachment);
