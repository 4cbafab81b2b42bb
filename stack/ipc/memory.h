/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory that processes share: a memfd whose size is sealed, so that no peer can cut it short. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Returns a private descriptor, or -errno: -EFBIG if `ulimit -f` is below `size`. */
int host_memory_create(const char *name, size_t size);

/* Whether a descriptor from a peer is such memory, of at least `size` bytes. */
bool host_memory_is_sound(int fd, size_t size);
