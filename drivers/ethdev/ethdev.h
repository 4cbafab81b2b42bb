/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * All that the DPDK module offers. It is loaded only when a port is asked for, sees none of the
 * stack's symbols, and drives one port in a process. Once that is open, its calls are safe from any
 * thread; each queue may meanwhile be used by one other thread.
 */
#pragma once

#include <infiniband/verbs.h>
#include <net/ethernet.h>

#include "stack/base/link.h"
#include "stack/net/roce_filter.h"

#define ETHDEV_MODULE "uroce-ethdev.so"
#define ETHDEV_SYMBOL "uroce_ethdev"

#define ETHDEV_QUEUES_MAX 64
/* The largest IP MTU of any port, and of an af_xdp one, whose frames share a page with an mbuf. */
#define ETHDEV_MTU_MAX 4200
#define ETHDEV_XDP_MTU_MAX 3498

enum ethdev_kind {
	ETHDEV_AF_PACKET,
	ETHDEV_AF_XDP,
	ETHDEV_VDEV,
	ETHDEV_PCI,
};

enum ethdev_switch {
	ETHDEV_UNSET,
	ETHDEV_OFF,
	ETHDEV_ON,
};

/* Calls `access`, which reads the application's memory. False if that faulted. */
typedef bool ethdev_guard(void (*access)(void *argument), void *argument);

struct ethdev_request {
	enum ethdev_kind kind;
	const char *name;      /* an interface, or DPDK's name and arguments for the device */
	const char *eal;       /* further arguments, or NULL */
	bool busy_poll;	       /* for af_xdp: the interface is a real device */
	bool isolated;	       /* the kernel keeps the NIC, and all but its RoCE frames */
	unsigned int queues;   /* af_xdp takes exactly as many; other ports may have fewer */
	unsigned int link_mtu; /* of an owned port; 0 for its default */
	int numa_node;	       /* of a shared interface, or -1 */
	uint8_t mac[ETH_ALEN]; /* for a port that would make one up; or zeros */
	uint16_t pci_vendor;
	uint16_t pci_device;
	uint16_t vlan; /* of an owned port, or 0 */
	enum ethdev_switch pause;
	enum ethdev_switch zero_copy;
	ethdev_guard *guard;
	uint8_t lossless_priorities;	 /* a bit for each */
	void (*debug)(const char *line); /* hears what DPDK logs */
};

struct ethdev_port {
	enum ethdev_kind kind;
	uint8_t mac[ETH_ALEN];
	unsigned int link_mtu;
	int numa_node; /* -1 when unknown */
	unsigned int queue_count;
	/* The two directions of a queue share their buffers, so they must have one holder. */
	struct link_rx *receivers[ETHDEV_QUEUES_MAX];
	struct link_tx *senders[ETHDEV_QUEUES_MAX];
};

struct ethdev_status {
	bool up;
	uint32_t speed_mbps; /* 0 when unknown */
	uint64_t missed;     /* frames that arrived to a full queue, in all */
	uint64_t discarded;  /* frames that were sent while there was no link, in all */
	uint64_t shortages;  /* times that no buffer was to be had, in all */
	bool needs_reset;    /* its driver has asked for one, or it has stopped sending */
};

/* A call that fails returns -errno, and explain() then gives the cause. */
struct ethdev_ops {
	const char *version; /* UROCE_VERSION: the module and the library are built together */
	/* Starts the EAL ahead of open(), which otherwise does it. It takes 100 ms. */
	int (*prepare)(const struct ethdev_request *request);
	/* After a failure it may be called again, for another kind of shared interface. */
	int (*open)(const struct ethdev_request *request, struct ethdev_port *port);
	const char *(*explain)(void);
	/* Call it several times a second: it is also what reconnects a memif client. */
	void (*check)(struct ethdev_status *status);
	/* Tells a shared interface's port whether it is up, and which addresses are ours. */
	void (*follow)(bool up, const union ibv_gid *addresses, unsigned int count);
	/* Has such a port take only the frames for these blocks, and leave the kernel the rest. */
	int (*keep_to)(const struct block_set *blocks);
	/*
	 * For a port whose attachers need DMA: pins a range, and returns the NIC's address for it,
	 * or 0. Before it is unmapped, every attacher must have recalled its payloads.
	 */
	uint64_t (*map)(uint64_t address, uint64_t length);
	void (*unmap)(uint64_t address, uint64_t length, uint64_t dma_address);
	/*
	 * Called by a queue's holder. A parked queue carries nothing and touches nothing of DPDK's.
	 * The next two free its buffers, and so need every queue parked.
	 */
	void (*park)(unsigned int queue, bool parked);
	/* After a failure the port is down, and check() asks again in a while. */
	int (*reset)(void);
	/* Stops the port for good: the process is ending, or the application's EAL is. */
	void (*stop)(void);
};
