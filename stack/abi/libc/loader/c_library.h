/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's own definitions, whatever else has their names. */
#pragma once

#include <stdbool.h>

/* These take no memory, and can run before a sanitizer is ready. The function must exist. */
void *c_library_function(const char *name);
bool names_are_equal(const char *one, const char *other);
