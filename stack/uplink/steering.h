/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeping the kernel's steering of the UDP link right. Each process publishes in the directory the
 * place of each of its sockets, with its blocks of QPNs and its listeners, and any process can
 * write the group's program from that. Only a socket's owner can learn that it has moved, so each
 * keeps testing its own. Until it has, its frames reach some other process, which passes them on.
 */
#pragma once

#include "drivers/udp/udp.h"
#include "stack/uplink/sharing.h"

/*
 * Finds the places of new sockets, one for each engine, which has not been given it yet. The
 * directory is open. Returns 0; -EPERM if the firewall keeps the probes from leaving; or -ETIMEDOUT
 * if they vanish and nothing else shows that the link works. It may be started even then.
 */
int steering_locate(const struct engines *engines, unsigned int ifindex,
		    struct udp_receiver *const *receivers);

/* Publishes them, and looks after them on the control thread from then on. */
void steering_start(bool with_strays);

/* Asks for the frames that no socket owns, which are guests'. Does nothing unless it has started.
 */
void steering_take_strays(void);

/* These three read the directory, from any thread. */
bool steering_has_sockets(unsigned int ifindex); /* with 0, on any interface */
bool steering_has_socket_for(uint32_t qpn);
/* The first of the living processes that take strays, as an owner; or 0. */
uint32_t steering_stray_taker(void);
