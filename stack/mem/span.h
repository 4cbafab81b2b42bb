/* SPDX-License-Identifier: BSD-3-Clause */
/* A range of addresses, without its end. */
#pragma once

#include "stack/base/compiler.h"

struct span {
	uintptr_t start;
	uintptr_t end;
};

#define NO_SPAN ((struct span){0, 0})

static inline bool span_empty(struct span span)
{
	return span.start >= span.end;
}

static inline struct span span_overlap(struct span a, struct span b)
{
	return (struct span){MAX(a.start, b.start), MIN(a.end, b.end)};
}
