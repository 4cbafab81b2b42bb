/* SPDX-License-Identifier: BSD-3-Clause */
/* uroce neigh: lists the next hops that are known on the ports that are held. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "apps/uroce/command.h"
#include "stack/base/log.h"
#include "stack/net/address.h"
#include "stack/net/arp.h"
#include "stack/net/netdev.h"
#include "stack/uplink/uplink.h"

#define ROW "%-26s %-18s %-15s %s\n"

static const char *json;

static json_t *describe_mac(const struct arp_entry *entry)
{
	const uint8_t *mac = entry->mac;

	if (entry->state != HOP_FRESH && entry->state != HOP_STALE)
		return json_null();
	return json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3], mac[4],
			    mac[5]);
}

/* A name that is not UTF-8 has no place in JSON, so its index stands for it. */
static json_t *describe_netdev(const struct netdev *netdev)
{
	return json_string(netdev->name) ?: json_sprintf("if%u", netdev->ifindex);
}

static void add_row(const struct arp_entry *entry, void *rows)
{
	static struct netdev netdev;
	static bool held;

	if (netdev.ifindex != entry->hop.ifindex)
		held = !netdev_get(&netdev, NULL, entry->hop.ifindex) &&
		       uplink_is_on(netdev.parent ?: netdev.ifindex);
	if (held && !gid_is_multicast(&entry->hop.address))
		json_array_append_new(rows, json_pack("{ss so so ss}", "address",
						      gid_text(&entry->hop.address).text, "mac",
						      describe_mac(entry), "interface",
						      describe_netdev(&netdev), "state",
						      entry->state_name));
}

static const char *field(const json_t *row, const char *key)
{
	return json_string_value(json_object_get(row, key)) ?: "-";
}

static void print_table(const json_t *rows)
{
	printf(ROW, "ADDRESS", "MAC", "INTERFACE", "STATE");
	for (size_t i = 0; i < json_array_size(rows); i++) {
		const json_t *row = json_array_get(rows, i);

		printf(ROW, field(row, "address"), field(row, "mac"), field(row, "interface"),
		       field(row, "state"));
	}
}

static int neigh(int operand_count UNUSED, char **operands UNUSED)
{
	json_t *rows = json_array();
	int error = arp_each(add_row, rows);

	if (error) {
		log_error("cannot read the neighbours (%s): try again", strerror(-error));
	} else if (json) {
		json_dumpf(rows, stdout, JSON_INDENT(2));
		putchar('\n');
	} else {
		print_table(rows);
	}
	json_decref(rows);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const struct command_option options[] = {
	{"json", NULL, "print JSON", &json},
	{0},
};

static struct command neigh_command = {
	.name = "neigh",
	.summary = "list the neighbours of the ports in use",
	.options = options,
	.run = neigh,
};

COMMAND(neigh_command)
