/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Loading only the DPDK drivers that a port needs. The EAL would load all that are installed, which
 * is slow, and fails where the mlx drivers meet another libibverbs than they were built for.
 */
#pragma once

#include "drivers/ethdev/ethdev.h"

/* Returns false if it cannot tell which they are, as for a device that is made of others. */
bool drivers_load(const struct ethdev_request *request);

/* Whether drivers_load() has loaded this one, such as "net_ice". */
bool drivers_include(const char *name);

/* Hides the installed drivers from this thread, and those that it starts. Takes CAP_SYS_ADMIN. */
bool drivers_hide(void);
