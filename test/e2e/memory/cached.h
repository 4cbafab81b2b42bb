/* SPDX-License-Identifier: BSD-3-Clause */
/* A library with a registration cache, as churn.c uses it. A failure ends the program. */
#pragma once

#include <stddef.h>

void cached_open(void);

/* Sends a message between two endpoints of this process, and waits for both. */
void cached_move(void *to, const void *from, size_t length);
