/* SPDX-License-Identifier: BSD-3-Clause */
/* What the wrappers of close() and fclose() share. */
#pragma once

#include <stdbool.h>

void descriptor_before_close(int fd, bool by_program);
/* Returns `result`, and leaves errno alone. */
int descriptor_after_close(int fd, int result);
