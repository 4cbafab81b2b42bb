/* SPDX-License-Identifier: BSD-3-Clause */
/* What the control thread does for the streams. Every call needs the hub's lock. */
#pragma once

#include "stack/abi/sockets/file.h"

/* Lets `uroce stat` and --counters see this process, whether or not its adapter has started. */
void watching_start(void);

/* Has whatever happens to the kernel's socket passed on, through that descriptor; -1 ends that. */
void watch_socket(struct socket *socket, int fd);

/* In a forked child. */
void watching_forget(void);
