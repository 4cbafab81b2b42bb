/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An owned port's tap: a kernel interface with the port's MAC and addresses, which carries all
 * that is not RoCE. So the kernel answers ARP, NDP and ping for the port, programs reach their
 * peers over TCP through it, and `ip` manages it like any interface. It goes with the process.
 */
#pragma once

#include "stack/engine/links.h"
#include "stack/uplink/plan.h"

/* Returns its ifindex, or -errno after one line with the cause and the fix. */
int tap_create(const struct plan *plan, const struct ethdev_port *port);

/* From now on the kernel's frames are sent through `engine`. Returns 0 or -errno. */
int tap_connect(struct engine *engine);

/* Gives the kernel a frame, less any VLAN tag. From any thread; false if it was not taken. */
bool tap_deliver(const uint8_t *frame, uint32_t length);

void tap_set_carrier(bool up);

/* Waits a moment for the kernel's last frames to leave, as when a program ends with a goodbye. */
void tap_drain(void);
