/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/follow.h"

#include <errno.h>
#include <string.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/reactor.h"
#include "stack/net/arp.h"
#include "stack/net/netlink.h"
#include "stack/net/route.h"

#define ADDRESS_GROUPS (RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR)
#define UPLINK_GROUPS                                                                              \
	(RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE | RTMGRP_TC)
/* One command often makes several changes, which one survey can take in. */
#define SETTLE_NS (2 * MILLISECOND)
#define RETRY_NS SECOND
#define SURVEYS_MAX 3

static void hear(struct watch *watch);
static void resurvey(struct task *task);

static struct attachment current;
static const struct follower *hooks;
static atomic_bool asks_neighbours;
static struct watch news = {.ready = hear};
static struct task surveying = {.run = resurvey};

static int survey_now(void)
{
	struct gid_entry table[GID_TABLE_LENGTH] = {0};
	struct survey survey = {0};
	int surveys = 0;

	do {
		int error = survey_take(&survey, &current);

		if (error)
			return error;
	} while (!hooks->number(&survey, &current, ++surveys == SURVEYS_MAX, table));
	asks_neighbours = !current.by_kernel || survey.has_neighbours;
	hooks->surveyed(&survey);
	port_update(&survey.port, table, GID_TABLE_LENGTH);
	neighbours_review();
	return 0;
}

static void resurvey(struct task *task)
{
	if (survey_now())
		reactor_schedule(task, clock_now_ns() + RETRY_NS);
}

static int hear_one(const struct nlmsghdr *message, void *context UNUSED)
{
	struct arp_entry entry;

	if (message->nlmsg_type < RTM_NEWNEIGH || message->nlmsg_type > RTM_GETNEIGH)
		reactor_schedule(&surveying, clock_now_ns() + SETTLE_NS);
	else if (message->nlmsg_type != RTM_GETNEIGH && asks_neighbours &&
		 arp_parse(&entry, message))
		neighbours_learn(&entry.hop, entry.state, entry.mac);
	return MNL_CB_OK;
}

static void hear(struct watch *watch)
{
	if (netlink_receive(watch->fd, hear_one, NULL) == -ENOBUFS)
		reactor_schedule(&surveying, clock_now_ns() + SETTLE_NS);
}

/* Over a tunnel, the kernel needs no address from us, and a capture shows this one. */
static enum hop_state refresh(const struct hop *hop, uint8_t mac[ETH_ALEN])
{
	static const uint8_t no_neighbour[ETH_ALEN] = {0x02};
	struct arp_entry entry;

	if (!asks_neighbours) {
		memcpy(mac, no_neighbour, ETH_ALEN);
		return HOP_FRESH;
	}
	arp_get(&entry, hop);
	if (entry.state != HOP_FRESH && !entry.asking)
		hooks->solicit(hop);
	memcpy(mac, entry.mac, ETH_ALEN);
	return entry.state;
}

int follow_start(const struct attachment *attachment, const struct follower *follower)
{
	static const struct neighbour_source kernel = {route_next_hop, refresh};
	bool has_uplink = attachment->ifindex;
	int error = netlink_keep_open();

	if (error)
		return error;
	current = *attachment;
	hooks = follower;
	neighbours_set_source(has_uplink ? &kernel : NULL);
	news.fd = netlink_subscribe(ADDRESS_GROUPS | (has_uplink ? UPLINK_GROUPS : 0));
	error = news.fd < 0 ? news.fd : survey_now();
	if (!error)
		error = reactor_watch(&news);
	if (error)
		descriptor_close(news.fd);
	return error;
}

void follow_attachment(const struct attachment *attachment)
{
	current = *attachment;
	resurvey(&surveying);
}
