/* SPDX-License-Identifier: BSD-3-Clause */
/* What the wrappers of calls that take a path have in common. It is included first. */
#pragma once

#include "stack/abi/libc/wrapper.h"

#include <string.h>

#include "stack/abi/libc/paths/view.h"

_Static_assert(sizeof(off_t) == sizeof(off64_t), "a call and its large-file twin are the same");

/* Like ALSO_NAMED(), for a name that the C library declares with a struct of its own. */
#define TWIN(name, function) EXPORT __typeof__(name) name __attribute__((alias(#function)))
