/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whole frames through one packet socket, with no DPDK, so that a forked child can have one too. It
 * receives nothing until its receiver's `wake_fd` is given a filter: see stack/net/roce_filter.h.
 */
#pragma once

#include "stack/base/link.h"

/* Closing either direction leaves the socket open, and the sender can be given out again. */
struct packet_link {
	struct link_rx rx;
	struct link_tx tx;
};

/* It takes CAP_NET_RAW. Returns 0 or -errno. */
int packet_link_open(unsigned int ifindex, struct packet_link **link);

/* Only for one that no engine has. */
void packet_link_close(struct packet_link *link);

/* An interface that goes down leaves an error, which would wake every poll. From any thread. */
void packet_link_clear_error(const struct packet_link *link);

/* In a forked child, whose descriptor is closed already: its ring would keep the socket alive. */
void packet_link_forget(struct packet_link *link);
