/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting DPDK inside someone else's process. */
#pragma once

#include "drivers/ethdev/ethdev.h"

/* Whether the application has started the EAL itself. Its log, memory and ports are then its own.
 */
bool eal_is_foreign(void);

/*
 * Loads the port's drivers, and starts the EAL unless it runs. That has one attempt in a process:
 * later calls give the first one's result.
 */
int eal_start(const struct ethdev_request *request);
