/* SPDX-License-Identifier: BSD-3-Clause */
/* The adapter's one port, and its addresses. Safe from any thread once the adapter has started. */
#pragma once

#include <net/if.h>

#include "stack/net/qos.h"
#include "stack/wire/envelope.h"

#define GID_TABLE_LENGTH 32

struct port_info {
	bool up;
	bool has_uplink; /* false on the default link, which reaches this host alone */
	enum ibv_mtu active_mtu;
	uint32_t speed_mbps; /* 0 when unknown */
	int numa_node;	     /* -1 when unknown */
	uint8_t mac[ETH_ALEN];
	char netdev[IF_NAMESIZE]; /* the kernel interface that has the port's addresses */
	/* The interface under a macvlan, which answers ARP for it too and so gets its frames; or 0.
	 */
	unsigned int wire_ifindex;
};

struct gid_entry {
	union ibv_gid gid;
	unsigned int ifindex;
	char netdev[IF_NAMESIZE];
	uint16_t vlan;			/* 0 when frames from this address have no tag */
	struct priority_map priorities; /* to SLs */
	struct priority_map egress;	/* to the bits that the kernel puts in a tag */
	uint32_t created; /* the kernel's stamp, which tells an address from one that it had before
			   */
};

/* The node GUID. It names this boot and network namespace, and needs no adapter. */
__be64 port_guid(void);

void port_query(struct port_info *info);

/* A number that changes whenever the port or its table may have. It takes no lock. */
uint32_t port_generation(void);

/* Returns 0, -ENODATA for an empty entry, or -EINVAL past the table. */
int port_gid(unsigned int index, struct gid_entry *entry);

/* Returns the index of one of our addresses, or -EADDRNOTAVAIL. */
int port_gid_index(const union ibv_gid *address);

/* Whether a packet for `address` is for this adapter. Takes no lock: the data path asks. */
bool port_owns(const union ibv_gid *address);

/*
 * Sets the one function that hears, on the control thread, of IBV_EVENT_PORT_ACTIVE,
 * IBV_EVENT_PORT_ERR and IBV_EVENT_GID_CHANGE.
 */
void port_on_event(void (*handler)(enum ibv_event_type event));

/*
 * Replaces the port's state, and reports what changed. `entries` start the GID table, and may have
 * empty ones among them. Once a handler is set, from the control thread only.
 */
void port_update(const struct port_info *info, const struct gid_entry *entries, unsigned int count);

/* The least IP MTU that carries every packet of this RoCE MTU. */
unsigned int link_mtu_for(enum ibv_mtu mtu);

/* The largest RoCE MTU that a link of this IP MTU carries, or 0 if none fits. */
enum ibv_mtu mtu_from_link(unsigned int link_mtu);
