/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/paths/attributes.h"

#include <errno.h>
#include <stdio.h>

#include "stack/abi/libc/paths/statistics.h"
#include "stack/abi/verbs/device.h"
#include "stack/abi/verbs/query.h"
#include "stack/adapter/adapter.h"
#include "stack/net/port.h"

#define PORT DEVICE_SYSFS_PATH "/ports/1"

#define print(text, ...) snprintf(text, VIEW_TEXT_MAX, __VA_ARGS__)

/* Identifiers are shown in groups of four digits. */
static int print_groups(char *text, const void *identifier, size_t size)
{
	const uint8_t *bytes = identifier;
	int length = 0;

	for (size_t i = 0; i < size; i += 2)
		length += snprintf(text + length, VIEW_TEXT_MAX - length, "%02x%02x%c", bytes[i],
				   bytes[i + 1], i + 2 < size ? ':' : '\n');
	return length;
}

static int write_guid(char text[VIEW_TEXT_MAX], unsigned int index UNUSED)
{
	__be64 guid = port_guid();

	return print_groups(text, &guid, sizeof(guid));
}

static int write_numa_node(char text[VIEW_TEXT_MAX], unsigned int index UNUSED)
{
	struct port_info port;

	port_query(&port);
	return print(text, "%d\n", port.numa_node);
}

static bool port_is_up(void)
{
	struct port_info port;

	port_query(&port);
	return port.up;
}

static int write_state(char text[VIEW_TEXT_MAX], unsigned int index UNUSED)
{
	return print(text, "%s\n", port_is_up() ? "4: ACTIVE" : "1: DOWN");
}

static int write_physical_state(char text[VIEW_TEXT_MAX], unsigned int index UNUSED)
{
	return print(text, "%s\n", port_is_up() ? "5: LinkUp" : "3: Disabled");
}

static int write_rate(char text[VIEW_TEXT_MAX], unsigned int index UNUSED)
{
	uint32_t mbps = describe_speed_mbps();

	return print(text, "%u%s Gb/sec\n", mbps / 1000, mbps % 1000 ? ".5" : "");
}

bool name_interface(char name[NAME_MAX + 1], unsigned int index)
{
	struct port_info port;

	if (index || adapter_start())
		return false;
	port_query(&port);
	return snprintf(name, NAME_MAX + 1, "%s", port.netdev) > 0;
}

static int write_capabilities(char text[VIEW_TEXT_MAX], unsigned int index UNUSED)
{
	return print(text, "0x%08x\n", PORT_CAPABILITIES);
}

static bool name_gid(char name[NAME_MAX + 1], unsigned int index)
{
	snprintf(name, NAME_MAX + 1, "%u", index);
	return index < GID_TABLE_LENGTH;
}

/* An empty entry has a GID of zeros, and attributes that cannot be read. */

static int write_gid(char text[VIEW_TEXT_MAX], unsigned int index)
{
	struct gid_entry entry;

	if (port_gid(index, &entry))
		entry.gid = (union ibv_gid){0};
	return print_groups(text, &entry.gid, sizeof(entry.gid));
}

static int write_gid_type(char text[VIEW_TEXT_MAX], unsigned int index)
{
	struct gid_entry entry;

	return port_gid(index, &entry) ? -EINVAL : print(text, "RoCE v2\n");
}

static int write_gid_interface(char text[VIEW_TEXT_MAX], unsigned int index)
{
	struct gid_entry entry;

	return port_gid(index, &entry) ? -EINVAL : print(text, "%s\n", entry.netdev);
}

#define DIRECTORY(where)                                                                           \
	{                                                                                          \
		.path = (where), .type = S_IFDIR                                                   \
	}
#define DEVICE(where)                                                                              \
	{                                                                                          \
		.path = (where), .type = S_IFCHR                                                   \
	}
#define FIXED(where, line)                                                                         \
	{                                                                                          \
		.path = (where), .type = S_IFREG, .text = line "\n"                                \
	}
#define LIVE(where, writer)                                                                        \
	{                                                                                          \
		.path = (where), .type = S_IFREG, .write = (writer)                                \
	}

#define EACH_GID(where, writer)                                                                    \
	{                                                                                          \
		.path = where "/*", .type = S_IFREG, .write = (writer), .name = name_gid           \
	}
#define COUNTERS_IN(where, kind)                                                                   \
	{                                                                                          \
		.path = where "/*", .type = S_IFREG, .write = write_##kind, .name = name_##kind,   \
		.needs_no_adapter = true                                                           \
	}

const struct view_node view_nodes[] = {
	DIRECTORY("/dev/infiniband"),
	DEVICE("/dev/infiniband/rdma_cm"),
	DEVICE("/dev/infiniband/" DEVICE_NODE_NAME),

	DIRECTORY("/sys/class/infiniband_verbs"),
	FIXED("/sys/class/infiniband_verbs/abi_version", "6"),
	DIRECTORY(DEVICE_NODE_SYSFS_PATH),
	FIXED(DEVICE_NODE_SYSFS_PATH "/ibdev", DEVICE_NAME),

	DIRECTORY("/sys/class/infiniband"),
	DIRECTORY(DEVICE_SYSFS_PATH),
	FIXED(DEVICE_SYSFS_PATH "/node_type", "1: CA"),
	FIXED(DEVICE_SYSFS_PATH "/node_desc", "uroce"),
	FIXED(DEVICE_SYSFS_PATH "/hca_type", "uroce"),
	FIXED(DEVICE_SYSFS_PATH "/hw_rev", "0x0"),
	FIXED(DEVICE_SYSFS_PATH "/fw_ver", UROCE_VERSION),
	LIVE(DEVICE_SYSFS_PATH "/node_guid", write_guid),
	LIVE(DEVICE_SYSFS_PATH "/sys_image_guid", write_guid),

	DIRECTORY(DEVICE_SYSFS_PATH "/device"),
	LIVE(DEVICE_SYSFS_PATH "/device/numa_node", write_numa_node),
	DIRECTORY(DEVICE_SYSFS_PATH "/device/net"),
	{.path = DEVICE_SYSFS_PATH "/device/net/*", .type = S_IFDIR, .name = name_interface},

	DIRECTORY(DEVICE_SYSFS_PATH "/ports"),
	DIRECTORY(PORT),
	FIXED(PORT "/link_layer", "Ethernet"),
	FIXED(PORT "/lid", "0x0"),
	FIXED(PORT "/lid_mask_count", "0"),
	FIXED(PORT "/sm_lid", "0x0"),
	FIXED(PORT "/sm_sl", "0"),
	LIVE(PORT "/cap_mask", write_capabilities),
	LIVE(PORT "/state", write_state),
	LIVE(PORT "/phys_state", write_physical_state),
	LIVE(PORT "/rate", write_rate),
	DIRECTORY(PORT "/pkeys"),
	FIXED(PORT "/pkeys/0", "0xffff"),
	DIRECTORY(PORT "/gids"),
	EACH_GID(PORT "/gids", write_gid),
	DIRECTORY(PORT "/gid_attrs"),
	DIRECTORY(PORT "/gid_attrs/types"),
	EACH_GID(PORT "/gid_attrs/types", write_gid_type),
	DIRECTORY(PORT "/gid_attrs/ndevs"),
	EACH_GID(PORT "/gid_attrs/ndevs", write_gid_interface),
	DIRECTORY(PORT "/counters"),
	COUNTERS_IN(PORT "/counters", port_counter),
	DIRECTORY(PORT "/hw_counters"),
	COUNTERS_IN(PORT "/hw_counters", hw_counter),

	/* For an interface that the kernel shows no device for. It holds /sys/class/infiniband. */
	DIRECTORY(NET_DEVICE_PATH),
	DIRECTORY(NET_DEVICE_PATH "/infiniband"),
};

const size_t view_node_count = ARRAY_SIZE(view_nodes);
