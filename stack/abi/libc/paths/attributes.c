/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/paths/attributes.h"

#include <errno.h>
#include <stdio.h>

#include "stack/abi/verbs/device.h"
#include "stack/abi/verbs/query.h"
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
	FIXED(DEVICE_SYSFS_PATH "/fw_ver", UROCE_VERSION),
	LIVE(DEVICE_SYSFS_PATH "/node_guid", write_guid),
	LIVE(DEVICE_SYSFS_PATH "/sys_image_guid", write_guid),

	DIRECTORY(DEVICE_SYSFS_PATH "/device"),
	LIVE(DEVICE_SYSFS_PATH "/device/numa_node", write_numa_node),
	DIRECTORY(DEVICE_SYSFS_PATH "/device/net"),
	DIRECTORY(DEVICE_SYSFS_PATH "/device/net/" THE_INTERFACE),

	DIRECTORY(DEVICE_SYSFS_PATH "/ports"),
	DIRECTORY(PORT),
	FIXED(PORT "/link_layer", "Ethernet"),
	FIXED(PORT "/lid", "0x0"),
	LIVE(PORT "/state", write_state),
	LIVE(PORT "/phys_state", write_physical_state),
	LIVE(PORT "/rate", write_rate),
	DIRECTORY(PORT "/pkeys"),
	FIXED(PORT "/pkeys/0", "0xffff"),
	DIRECTORY(PORT "/gids"),
	LIVE(PORT "/gids/" EACH_GID, write_gid),
	DIRECTORY(PORT "/gid_attrs"),
	DIRECTORY(PORT "/gid_attrs/types"),
	LIVE(PORT "/gid_attrs/types/" EACH_GID, write_gid_type),
	DIRECTORY(PORT "/gid_attrs/ndevs"),
	LIVE(PORT "/gid_attrs/ndevs/" EACH_GID, write_gid_interface),
};

const size_t view_node_count = ARRAY_SIZE(view_nodes);
