/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether forked processes still hold something that they inherited. Each has a System V segment
 * attached, since the kernel keeps a count of those through fork, exec and any kind of death.
 */
#pragma once

#include <stdbool.h>

/* Zeroed at first. */
struct holders {
	bool others; /* there have been some */
	int id;
	void *segment; /* NULL if the others cannot be counted, and so are there for good
			*/
};

/* Before a fork. */
void holders_add(struct holders *holders);
bool holders_are_gone(const struct holders *holders);
/* This process no longer holds it, or is the last that does. */
void holders_leave(struct holders *holders);
