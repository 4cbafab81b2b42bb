/* SPDX-License-Identifier: BSD-3-Clause */
#include "bench/ceiling/raw.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "drivers/shm/shm.h"
#include "stack/ipc/socket.h"
#include "stack/uplink/dpdk.h"

#define MEETING_PLACE "ceiling"
/* IPv6, UDP, the longest transport headers and the ICRC, which the active MTU leaves room for. */
#define HEADERS_MAX 96

static void say_ready(void)
{
	puts("ready");
	fflush(stdout);
}

static void wait_readable(int fd)
{
	poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
}

static int accept_client(int listener)
{
	struct ucred client;

	wait_readable(listener);
	return host_accept(listener, &client);
}

/* Each direction is a connection of its own. */
static void open_shm(struct raw_link *link, bool server)
{
	int listener = server ? host_listen(MEETING_PLACE) : -1;
	int connections[2];
	struct ucred peer;
	int error;

	if (server)
		say_ready();
	for (size_t i = 0; i < ARRAY_SIZE(connections); i++)
		connections[i] =
			server ? accept_client(listener) : host_connect(MEETING_PLACE, &peer);
	error = shm_tx_open(&(struct shm_end){.connection = connections[server]}, 0, &link->tx);
	if (!error) {
		wait_readable(connections[!server]);
		error = shm_rx_open(&(struct shm_end){.connection = connections[!server]},
				    &link->rx);
	}
	if (error)
		errx(1, "cannot open the shm link: %s", strerror(-error));
	link->mtu = MTU_MAX;
}

static union ibv_gid gid_of(const char *text)
{
	struct in_addr address;

	if (inet_pton(AF_INET, text, &address) != 1)
		errx(2, "%s is no IPv4 address", text);
	return gid_from_ipv4(address.s_addr);
}

static void open_port(struct raw_link *link, const struct plan *plan, bool server,
		      struct addressing *addressing)
{
	static struct ethdev_port port;
	const struct ethdev_ops *ops;
	struct ethdev_status status;
	unsigned int link_mtu;

	if (dpdk_open(plan, 1, &ops, &port) != 0)
		exit(1);
	atexit(ops->stop);
	if (plan->choice == PORT_SHARED)
		ops->follow(true, &addressing->source, 1);
	if (server)
		say_ready();
	for (ops->check(&status); !status.up; ops->check(&status))
		usleep(1000);

	link->tx = port.senders[0];
	link->rx = port.receivers[0];
	link_mtu = plan->choice == PORT_SHARED ? plan->iface.mtu : port.link_mtu;
	for (link->mtu = MTU_MAX; link->mtu + HEADERS_MAX > link_mtu;)
		link->mtu /= 2;
	memcpy(addressing->source_mac, port.mac, ETH_ALEN);
	memset(addressing->destination_mac, 0xff, ETH_ALEN);
	envelope_build(&link->envelope, addressing);
}

void raw_open(struct raw_link *link, bool server, const char *own, const char *peer)
{
	struct addressing addressing = {
		.source = gid_of(own), .destination = gid_of(peer), .hop_limit = 1};
	const struct settings *settings = settings_get();
	static struct plan plan;

	if (!settings || plan_read(&plan, settings) != 0)
		exit(2);
	if (plan.choice == PORT_NONE)
		open_shm(link, server);
	else
		open_port(link, &plan, server, &addressing);
}
