/* SPDX-License-Identifier: BSD-3-Clause */
/* An intrusive interval tree: a treap whose nodes know the highest end below them. */
#pragma once

#include "stack/mem/span.h"

struct interval {
	struct span span;
	uintptr_t highest_end;
	struct interval *children[2];
};

void intervals_add(struct interval **root, struct interval *interval);
void intervals_remove(struct interval **root, struct interval *interval);

/* Shows each interval that overlaps `span`, which is not empty. */
void intervals_visit(struct interval *root, struct span span,
		     void (*visit)(struct interval *interval, void *context), void *context);
