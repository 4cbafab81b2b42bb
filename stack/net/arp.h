/* SPDX-License-Identifier: BSD-3-Clause */
/* The kernel's ARP and NDP tables, which do the asking for ours. Safe from any thread. */
#pragma once

#include <libmnl/libmnl.h>

#include "stack/net/neighbour.h"

struct arp_entry {
	struct hop hop;
	enum hop_state state;
	bool asking;		/* the kernel is at it, and will report the outcome */
	const char *state_name; /* as `ip neigh` has it, in lower case */
	uint8_t mac[ETH_ALEN];
};

/* Reads RTM_NEWNEIGH or RTM_DELNEIGH. False if it is not about an IP neighbour. */
bool arp_parse(struct arp_entry *entry, const struct nlmsghdr *message);

/* A hop that the kernel does not list is HOP_UNKNOWN. */
void arp_get(struct arp_entry *entry, const struct hop *hop);

/* Has the hop asked, unless it is fresh. Returns 0 or -errno. */
int arp_solicit(const struct hop *hop);

int arp_each(void (*visit)(const struct arp_entry *entry, void *context), void *context);
