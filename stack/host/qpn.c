/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/qpn.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/descriptor.h"
#include "stack/base/random.h"
#include "stack/ipc/names.h"
#include "stack/ipc/socket.h"

#define LEASABLE_BLOCKS (QPN_BLOCKS - 2)
#define CALLER_PREFIX "from/"
#define TRIES_ALONE 32

struct block_name {
	char text[16];
};

struct census {
	struct block_name name;
	unsigned int holders;
	uid_t user;
};

static struct block_name name_of(uint32_t block)
{
	struct block_name name;

	snprintf(name.text, sizeof(name.text), "qpn/%03x", block);
	return name;
}

/*
 * At random, so that packets meant for a process that has died seldom reach its successor. A block
 * that no user has is best, since a stranger may turn out to share a served adapter with us.
 */
int qpn_lease(uint32_t *block)
{
	int fd = -EADDRINUSE;

	host_remember_user();
	for (uint32_t i = 0; i < TRIES_ALONE && fd == -EADDRINUSE; i++) {
		*block = 1 + random_secret() % LEASABLE_BLOCKS;
		fd = host_listen_alone(name_of(*block).text);
	}
	for (uint32_t i = 0; i < LEASABLE_BLOCKS && fd == -EADDRINUSE; i++) {
		*block = 1 + *block % LEASABLE_BLOCKS;
		fd = host_listen(name_of(*block).text);
	}
	return fd;
}

int qpn_connect(uint32_t block, struct ucred *owner)
{
	return host_connect(name_of(block).text, owner);
}

int qpn_connect_as(uint32_t block, uint32_t own_block, struct ucred *owner)
{
	struct block_name from;

	snprintf(from.text, sizeof(from.text), CALLER_PREFIX "%03x", own_block);
	return host_connect_from(name_of(block).text, from.text, owner);
}

/* The kernel says who made a lease, and a lease ends with its process, so a PID cannot be stale. */
bool qpn_vouches_for(int connection, struct ucred *caller)
{
	struct host_name name;
	struct ucred owner;
	bool vouches;
	int lease;

	if (!caller->pid || !host_peer_name(connection, &name) ||
	    strncmp(name.text, CALLER_PREFIX, strlen(CALLER_PREFIX)) != 0)
		return false;
	lease = qpn_connect(strtoul(name.text + strlen(CALLER_PREFIX), NULL, 16) % QPN_BLOCKS,
			    &owner);
	vouches = lease >= 0 && owner.pid == caller->pid && host_trusts(lease, &owner);
	descriptor_close(lease);
	if (vouches)
		*caller = owner;
	return vouches;
}

static void count_holder(const struct host_name *holder, void *context)
{
	struct census *census = context;

	if (!strcmp(holder->text, census->name.text)) {
		census->holders++;
		census->user = holder->user;
	}
}

int qpn_owner(uint32_t block, uid_t *user)
{
	struct census census = {.name = name_of(block)};
	struct ucred owner;
	int connection;

	/* A stranger may have the name of the block that QP1 is in. */
	if (!block || block > LEASABLE_BLOCKS)
		return -ENOENT;
	if (!host_names(census.name.text, count_holder, &census) && census.holders <= 1) {
		*user = census.user;
		return census.holders ? 0 : -ENOENT;
	}
	connection = qpn_connect(block, &owner);
	if (connection < 0)
		return -ENOENT;
	descriptor_close(connection);
	*user = owner.uid;
	return 0;
}
