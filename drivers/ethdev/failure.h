/* SPDX-License-Identifier: BSD-3-Clause */
/* Why the last call failed. DPDK's own log is caught here, and never reaches the user's output. */
#pragma once

#include "stack/base/compiler.h"

/* Diverts the logs of DPDK and libbpf to `debug`. */
void failure_listen(void (*debug)(const char *line));

void failure_forget(void);

/* Records the cause, with DPDK's first complaint since failure_forget(), and gives `error`. */
int fail(int error, const char *format, ...) PRINTF(2, 3);

const char *failure_text(void);
