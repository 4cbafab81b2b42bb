/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls by which a thread of the program leaves our threads behind. */
#pragma once

#include <stdbool.h>

/* The caller asks for a table of descriptors of its own. Returns whether to give it one. */
bool unsharing_parts_descriptors(void);
