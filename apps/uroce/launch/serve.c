/* SPDX-License-Identifier: BSD-3-Clause */
/* uroce serve: holds a port for other processes until it is told to stop. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "apps/uroce/command.h"
#include "apps/uroce/launch/standby.h"
#include "stack/adapter/adapter.h"
#include "stack/base/log.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/uplink/uplink.h"

static const char *allow;

static void announce(void)
{
	struct gid_entry entry;
	struct port_info port;

	port_query(&port);
	printf("serving %s: link %s, RoCE MTU %u\n", port.netdev, port.up ? "up" : "down",
	       128U << port.active_mtu);
	for (unsigned int i = 0; i < GID_TABLE_LENGTH; i++)
		if (!port_gid(i, &entry))
			printf("  GID %u: %s\n", i, gid_text(&entry.gid).text);
	fflush(stdout);
}

static void report(enum ibv_event_type event UNUSED)
{
	announce();
}

static int serve(int operand_count UNUSED, char **operands UNUSED)
{
	const struct settings *settings = settings_get();
	sigset_t endings;
	int ending;

	if (!settings->iface && !settings->pci && !settings->vdev) {
		log_error(
			"serve needs a port to hold: give --iface, --pci or --vdev. For the unit, "
			"write OPTIONS=\"--iface eth0\" in /etc/default/uroce");
		return EXIT_USAGE;
	}
	if (uplink_serve(allow))
		return EXIT_USAGE;
	/* The port must outlive a reader of this output. */
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_BLOCK, &endings, NULL);
	if (settings->iface)
		standby_start();
	standby_relieve();
	if (adapter_start())
		return EXIT_FAILURE;
	port_on_event(report);
	announce();
	sigwait(&endings, &ending);
	return EXIT_SUCCESS;
}

static const struct command_option options[] = {
	{"allow", "LIST", "other users who may use the port, such as alice,@hpc", &allow},
	{0},
};

static struct command serve_command = {
	.name = "serve",
	.summary = "hold the uplink for other processes",
	.options = options,
	.takes_settings = true,
	.run = serve,
};

COMMAND(serve_command)
