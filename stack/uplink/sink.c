/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/sink.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/ipc/names.h"
#include "stack/net/namespace.h"
#include "stack/uplink/sharing.h"
#include "stack/uplink/steering.h"
#include "stack/wire/headers.h"

struct sink {
	int family;
	const char *table; /* the kernel's list of that family's sockets */
	bool bound;
};

static struct sink sinks[] = {{AF_INET, "/proc/thread-self/net/udp", false},
			      {AF_INET6, "/proc/thread-self/net/udp6", false}};

/* SO_REUSEADDR would share the port with any user, where SO_REUSEPORT does only with our own. */
static int bind_sink(struct sink *sink)
{
	/* Both families keep their port in the same place, and their wildcard is zeros. */
	struct sockaddr_in6 address = {.sin6_family = sink->family,
				       .sin6_port = htobe16(ROCE_UDP_PORT)};
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog program = {1, &drop};
	int on = 1;
	int error;
	int fd;

	if (sink->bound)
		return 0;
	fd = namespace_socket(sink->family, SOCK_DGRAM, 0);
	if (fd < 0)
		return (sink->bound = fd == -EAFNOSUPPORT) ? 0 : fd;
	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
	setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof(on));
	if (sink->family == AF_INET6) {
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
		setsockopt(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, &on, sizeof(on));
	}
	error = bind(fd, (struct sockaddr *)&address, sizeof(address)) ? -errno : 0;
	sink->bound = !error;
	if (error)
		descriptor_close(fd);
	return error;
}

static void note_door(const struct host_name *door, void *found)
{
	*(bool *)found |= door->user == geteuid();
}

/*
 * The UDP link, on another interface, keeps other users off the port as well. A sink of the same
 * user would be let in beside it, and take its frames.
 */
static bool udp_link_has_port(void)
{
	bool found = steering_has_sockets(0);

	if (!found)
		host_names(DOOR_PREFIX, note_door, &found);
	return found;
}

bool sink_is_ours(void)
{
	return sinks[0].bound && sinks[1].bound;
}

void sink_open(void)
{
	if (sink_is_ours() || udp_link_has_port())
		return;
	for (size_t i = 0; i < ARRAY_SIZE(sinks); i++)
		bind_sink(&sinks[i]);
}

/* Root's socket is harmless: Soft-RoCE has one, for example. Returns 0 if there is no stranger. */
static uid_t find_stranger(const struct sink *sink, bool *found_any)
{
	FILE *table = fopen(sink->table, "re");
	uid_t stranger = 0;
	char line[256];

	while (table && !stranger && fgets(line, sizeof(line), table)) {
		char port[8];
		char user[16];

		if (sscanf(line, "%*s %*[^:]:%7s %*s %*s %*s %*s %*s %15s", port, user) != 2 ||
		    strtoul(port, NULL, 16) != ROCE_UDP_PORT)
			continue;
		*found_any = true;
		stranger = strtoul(user, NULL, 10);
		stranger = stranger == geteuid() ? 0 : stranger;
	}
	if (table)
		fclose(table);
	return stranger;
}

uid_t sink_find_stranger(void)
{
	bool found_any;

	return find_stranger(&sinks[0], &found_any) ?: find_stranger(&sinks[1], &found_any);
}

int sink_secure(void)
{
	bool found_any = false;
	uid_t stranger = 0;
	int error = 0;

	if (udp_link_has_port())
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(sinks); i++)
		error = bind_sink(&sinks[i]) ?: error;
	for (size_t i = 0; error == -EADDRINUSE && !stranger && i < ARRAY_SIZE(sinks); i++)
		stranger = find_stranger(&sinks[i], &found_any);
	if (!error || (found_any && !stranger))
		return 0;
	if (stranger)
		log_error(
			"user %u has bound UDP port %d, and under af_packet would get a copy of every RoCE frame: end that program (`ss -uanp` names it), or use --driver af_xdp",
			stranger, ROCE_UDP_PORT);
	else
		log_error(
			"cannot bind UDP port %d (%s), without which any user could read the frames of af_packet: see `ss -uanp` and `ulimit -n`",
			ROCE_UDP_PORT, strerror(-error));
	return error;
}

static void in_child(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(sinks); i++)
		sinks[i].bound = false;
}

CONSTRUCTOR(RANK_UPLINK) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
