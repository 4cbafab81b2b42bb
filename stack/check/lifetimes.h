/* SPDX-License-Identifier: BSD-3-Clause */
/* Objects that are never destroyed, or whose destruction is refused. Safe from any thread. */
#pragma once

#include <stdbool.h>

struct lifetime;

/* Returns NULL if there is no memory, and the other calls then do nothing. `kind` must last. */
struct lifetime *lifetime_begin(const char *kind);
void lifetime_end(struct lifetime *lifetime);
void lifetime_refuse_end(const struct lifetime *lifetime, int error);
/* It is still there as its device is closed. findings_settle() must follow the last. */
void lifetime_outlast_device(const struct lifetime *lifetime);
