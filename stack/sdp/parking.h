/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer that has not heard of our close may still send a mark, or repeat bytes that were read. A
 * closed socket would answer with a reset, and drop what it has yet to deliver.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Keeps the socket until that is delivered, and discards up to so many bytes meanwhile. `is_reply`
 * says that it is a server's, which has read bytes that its client will repeat. A client that ends
 * in an outage has more likely given up, and must not be kept.
 */
void park(int fd, size_t expected, bool is_reply);
/* Before an exit or an exec, without the hub's lock: gives such replies some seconds. */
void parking_await(void);
bool parking_is_empty(void);
/* In a forked child. */
void parking_forget(void);
