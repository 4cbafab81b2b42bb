/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/paths/statistics.h"

#include <inttypes.h>
#include <stdio.h>

#include "stack/abi/libc/paths/attributes.h"
#include "stack/observe/totals.h"

_Static_assert(COUNTERS <= NODE_FILES_MAX, "each counter is a file of hw_counters");

#define SUM(...) .parts = {__VA_ARGS__}, .part_count = ARRAY_SIZE(((enum counter[]){__VA_ARGS__}))

/* InfiniBand's PortCounters. Those with no parts are of its link layer, and 0 on any RoCE port. */
static const struct {
	const char *name;
	enum counter parts[3];
	unsigned int part_count;
	bool in_words; /* of four bytes */
} port_counters[] = {
	{"port_xmit_data", SUM(COUNTER_SENT_BYTES), .in_words = true},
	{"port_rcv_data", SUM(COUNTER_RECEIVED_BYTES), .in_words = true},
	{"port_xmit_packets", SUM(COUNTER_SENT_PACKETS)},
	{"port_rcv_packets", SUM(COUNTER_RECEIVED_PACKETS)},
	{"port_xmit_discards", SUM(COUNTER_NO_ROUTE, COUNTER_PEER_STALLED)},
	{"port_rcv_errors", SUM(COUNTER_BAD_ICRC, COUNTER_BAD_LENGTH, COUNTER_BAD_IP_CHECKSUM)},
	{"port_rcv_constraint_errors", SUM(COUNTER_BAD_PKEY)},
	{.name = "port_xmit_constraint_errors"},
	{.name = "port_xmit_wait"},
	{.name = "port_rcv_remote_physical_errors"},
	{.name = "port_rcv_switch_relay_errors"},
	{.name = "symbol_error"},
	{.name = "link_error_recovery"},
	{.name = "link_downed"},
	{.name = "local_link_integrity_errors"},
	{.name = "excessive_buffer_overrun_errors"},
	{.name = "VL15_dropped"},
};

bool name_port_counter(char name[NAME_MAX + 1], unsigned int index)
{
	return index < ARRAY_SIZE(port_counters) &&
	       snprintf(name, NAME_MAX + 1, "%s", port_counters[index].name);
}

int write_port_counter(char text[VIEW_TEXT_MAX], unsigned int index)
{
	uint64_t totals[COUNTERS];
	uint64_t sum = 0;
	int error = totals_read(totals);

	if (error)
		return error;
	for (unsigned int i = 0; i < port_counters[index].part_count; i++)
		sum += totals[port_counters[index].parts[i]];
	return snprintf(text, VIEW_TEXT_MAX, "%" PRIu64 "\n",
			port_counters[index].in_words ? sum / 4 : sum);
}

bool name_hw_counter(char name[NAME_MAX + 1], unsigned int index)
{
	return index < COUNTERS &&
	       snprintf(name, NAME_MAX + 1, "%s", counter_descriptions[index].name);
}

int write_hw_counter(char text[VIEW_TEXT_MAX], unsigned int index)
{
	uint64_t totals[COUNTERS];

	return totals_read(totals) ?: snprintf(text, VIEW_TEXT_MAX, "%" PRIu64 "\n", totals[index]);
}
