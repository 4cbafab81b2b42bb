/* SPDX-License-Identifier: BSD-3-Clause */
/* What each kind of port is asked for, and what it can be trusted to hold. */
#pragma once

#include "drivers/ethdev/ethdev.h"

/* What comes before a frame in its buffer: the mempool's header, the mbuf and its headroom. */
#define BUFFER_OVERHEAD (64 + 128 + 128)
/* Room for a frame, rounded up as NICs like it. */
#define BUFFER_SIZE (BUFFER_OVERHEAD + 5120)

/* Who reads a payload that is left in the application's memory. */
enum payload_reader {
	READER_NONE,
	READER_DRIVER, /* within the burst, and with no harm done if a fault cuts that short */
	READER_NIC,
};

struct profile {
	char device[1024]; /* DPDK's name for it, and its arguments */
	bool memif;
	bool isolated;
	unsigned int queues;
	unsigned int link_mtu;
	bool mtu_is_default;
	unsigned int driver_mtu; /* what the driver is told; 0 for one that ignores it */
	uint16_t receive_ring;
	uint16_t transmit_ring;
	uint16_t congested_depth;  /* of the receive ring, from which senders are slowed; or 0 */
	unsigned int ring_buffers; /* the mbufs that the driver may keep, beyond those rings */
	unsigned int buffer_size;
	unsigned int frame_min; /* shorter frames are padded to this */
	uint16_t vlan;
	uint32_t window;
	uint32_t burst_bytes;
	enum payload_reader reader;
	int socket_family; /* of the kernel socket behind each queue; or 0 */
};

int profile_choose(struct profile *profile, const struct ethdev_request *request);
