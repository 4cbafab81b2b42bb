/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * QPNs are leased in blocks. A lease is a listening socket named after its block, so it is
 * exclusive among those who trust each other, ends with its process, and leads to its owner.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define QPN_BLOCK_BITS 12
#define QPN_BLOCK_SIZE (1U << QPN_BLOCK_BITS)
/* The first and last blocks hold the special QPNs, and are never leased. */
#define QPN_BLOCKS (1U << (24 - QPN_BLOCK_BITS))

static inline uint32_t qpn_block(uint32_t qpn)
{
	return qpn >> QPN_BLOCK_BITS;
}

/* Leases a free block, chosen at random. Returns its listening descriptor, or -errno. */
int qpn_lease(uint32_t *block);

/* Connects to the owner of a block, like host_connect(). */
int qpn_connect(uint32_t block, struct ucred *owner);

/*
 * A process that has called setuid() since it leased its block is still its first user's. It
 * connects with the first of these, and the far end asks the second, which on success gives that
 * user.
 */
int qpn_connect_as(uint32_t block, uint32_t own_block, struct ucred *owner);
bool qpn_vouches_for(int connection, struct ucred *caller);

/*
 * Says whose a block is, without calling its owner unless a stranger has its name too. Returns 0,
 * or -ENOENT if it is free.
 */
int qpn_owner(uint32_t block, uid_t *user);
