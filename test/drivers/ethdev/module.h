/* SPDX-License-Identifier: BSD-3-Clause */
/* The DPDK module with one queue of a virtual device. A process can open only one. */
#pragma once

#include "drivers/ethdev/ethdev.h"

extern const struct ethdev_ops *ops;
extern struct link_tx *tx;
extern struct link_rx *rx;

/* Aborts, with the cause, if it cannot. */
void module_open(const char *device);
