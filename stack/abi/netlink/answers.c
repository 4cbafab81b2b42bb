/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/netlink/answers.h"

#include <rdma/rdma_netlink.h>

#include "stack/abi/verbs/device.h"
#include "stack/abi/verbs/objects.h"
#include "stack/abi/verbs/query.h"
#include "stack/net/port.h"
#include "stack/observe/totals.h"

#define DEVICE_INDEX 0

static int describe_device(struct nlmsghdr *reply)
{
	mnl_attr_put_strz(reply, RDMA_NLDEV_ATTR_FW_VERSION, UROCE_VERSION);
	mnl_attr_put_u64(reply, RDMA_NLDEV_ATTR_NODE_GUID, be64toh(port_guid()));
	mnl_attr_put_u64(reply, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, be64toh(port_guid()));
	mnl_attr_put_u8(reply, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
	mnl_attr_put_strz(reply, RDMA_NLDEV_ATTR_DEV_PROTOCOL, "roce");
	return 0;
}

static int describe_link(struct nlmsghdr *reply)
{
	struct port_info port;
	unsigned int ifindex;
	int error = adapter_start();

	if (error)
		return error;
	port_query(&port);
	mnl_attr_put_u8(reply, RDMA_NLDEV_ATTR_PORT_STATE,
			port.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	mnl_attr_put_u8(reply, RDMA_NLDEV_ATTR_PORT_PHYS_STATE,
			port.up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED);
	ifindex = if_nametoindex(port.netdev);
	if (ifindex) {
		mnl_attr_put_u32(reply, RDMA_NLDEV_ATTR_NDEV_INDEX, ifindex);
		mnl_attr_put_strz(reply, RDMA_NLDEV_ATTR_NDEV_NAME, port.netdev);
	}
	return 0;
}

/* rdma(8) reads no more than a page, so counters that are 0 are left out. */
static int describe_counters(struct nlmsghdr *reply)
{
	const size_t entry_max = 128;
	uint64_t totals[COUNTERS];
	struct nlattr *table;
	int error = totals_read(totals);

	if (error)
		return error;
	table = mnl_attr_nest_start(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);
	for (size_t i = 0; i < COUNTERS && reply->nlmsg_len + entry_max <= ANSWER_MAX; i++) {
		struct nlattr *entry;

		if (!totals[i])
			continue;
		entry = mnl_attr_nest_start(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);
		mnl_attr_put_strz(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME,
				  counter_descriptions[i].name);
		mnl_attr_put_u64(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, totals[i]);
		mnl_attr_nest_end(reply, entry);
	}
	mnl_attr_nest_end(reply, table);
	return 0;
}

/* Whether a request is for one kind of resource, or for a mode. Counters are kept for neither. */
static bool is_about_resources(const struct nlmsghdr *request)
{
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, request, 0) if (mnl_attr_get_type(attribute) ==
						     RDMA_NLDEV_ATTR_STAT_RES) return true;
	return false;
}

/* There is one device with one port, so nothing in a request chooses between answers. */
int netlink_answer(const struct nlmsghdr *request, struct nlmsghdr *reply)
{
	mnl_attr_put_u32(reply, RDMA_NLDEV_ATTR_DEV_INDEX, DEVICE_INDEX);
	mnl_attr_put_strz(reply, RDMA_NLDEV_ATTR_DEV_NAME, DEVICE_NAME);
	mnl_attr_put_u32(reply, RDMA_NLDEV_ATTR_PORT_INDEX, PORT_NUMBER);
	switch (request->nlmsg_type) {
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET):
		return describe_device(reply);
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET):
		return describe_link(reply);
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_STAT_GET):
		return is_about_resources(request) ? -EOPNOTSUPP : describe_counters(reply);
	default:
		return -EOPNOTSUPP;
	}
}
