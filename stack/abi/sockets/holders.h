/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether forked processes still hold something that they inherited. Each has a System V segment
 * attached, since the kernel keeps a count of those through fork, exec and any kind of death.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* Zeroed at first. */
struct holders {
	atomic_bool others; /* there have been some */
	int id;
	atomic_bool *escaped; /* the segment, or NULL: whether another program was given it */
};

/* Before a fork. */
void holders_add(struct holders *holders);
/* Before another program is given it. A child of vfork() may call this. */
void holders_lose_count(struct holders *holders);
/* If not, the others are there for good. */
bool holders_are_counted(const struct holders *holders);
bool holders_are_gone(const struct holders *holders);
/* This process no longer holds it. */
void holders_leave(struct holders *holders);
