/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The kernel's list of our sockets' names in this network namespace, and who made each. Anyone can
 * take any abstract name, so a process that finds its name taken by a stranger listens on an
 * alias, which nobody can foresee: the name, a tilde and a random number.
 */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

struct host_address {
	struct sockaddr_un socket;
	socklen_t length;
};

struct host_name {
	char text[sizeof(((struct sockaddr_un *)0)->sun_path)]; /* without an alias's ending */
	struct host_address address;
	bool is_alias;
	uid_t user;
};

struct host_address host_address_of(const char *name);
struct host_address host_alias_of(const char *name);

/* The name of a connection's far end, without its user. False if it has none of ours. */
bool host_peer_name(int connection, struct host_name *name);

/*
 * Shows each socket whose name starts with `prefix`. The text is any user's, so judge `user` first.
 * From any thread. Returns 0, or -errno on a kernel that has no unix_diag.
 */
int host_names(const char *prefix, void (*visit)(const struct host_name *name, void *context),
	       void *context);
