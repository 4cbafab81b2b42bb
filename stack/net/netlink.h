/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests to the kernel's routing netlink. Safe from any thread. */
#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "stack/net/address.h"

/* The highest attribute type that is read, of any message. */
#define NETLINK_ATTRIBUTE_MAX IFLA_XDP

struct netlink_request {
	struct nlmsghdr header;
	uint8_t room[496];
	int protocol; /* NETLINK_ROUTE, unless it is changed after netlink_begin() */
};

/* Indexed by type; NULL where absent. */
struct netlink_attributes {
	const struct nlattr *of[NETLINK_ATTRIBUTE_MAX + 1];
};

/* Starts a request with the fixed part of its message. Returns what mnl_attr_put() takes. */
struct nlmsghdr *netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
			       const void *fixed, size_t fixed_size);

void netlink_put_address(struct nlmsghdr *message, uint16_t type, const union ibv_gid *address);

/* Sends it, and gives each reply to `each`, which may be NULL. Returns 0 or -errno. */
int netlink_ask(struct netlink_request *request, mnl_cb_t each, void *context);

/*
 * From now until a fork, requests to the routing netlink share one socket, and so cannot fail for
 * want of a descriptor. Their callbacks must then make no request. Returns 0 or -errno.
 */
int netlink_keep_open(void);

/* Returns a private descriptor that hears of changes in RTMGRP_ `groups`, or -errno. */
int netlink_subscribe(uint32_t groups);

/* Gives the next batch of news to `each`. Returns 0, -EAGAIN, or -ENOBUFS if some was lost. */
int netlink_receive(int fd, mnl_cb_t each, void *context);

struct netlink_attributes netlink_parse(const struct nlmsghdr *message, size_t fixed_size);
/* `nest` may be NULL. */
struct netlink_attributes netlink_parse_nested(const struct nlattr *nest);

static inline uint32_t netlink_u32(const struct nlattr *attribute)
{
	return attribute ? mnl_attr_get_u32(attribute) : 0;
}

static inline union ibv_gid netlink_address(int family, const struct nlattr *attribute)
{
	return attribute ? gid_from_bytes(family, mnl_attr_get_payload(attribute))
			 : (union ibv_gid){0};
}
