/* SPDX-License-Identifier: BSD-3-Clause */
/* Socket addresses, to and from the endpoints that streams have. */
#pragma once

#include "stack/abi/sockets/file.h"

/* False unless it is a whole address of that family. `scope` may be NULL. */
bool address_parse(const struct sockaddr *address, socklen_t length, int family,
		   struct endpoint *endpoint, unsigned int *scope);

/* Returns its length. */
socklen_t address_build(union cm_address *address, const struct socket *socket,
			const struct endpoint *endpoint);

/* Stores as much as fits, and its whole length, as getsockname() does. Returns 0 or -errno. */
int address_report(const struct socket *socket, const struct endpoint *endpoint,
		   struct sockaddr *address, socklen_t *length);

/* Sets `socket->local` to what the kernel has bound it to. */
void address_learn_local(struct socket *socket);
