/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * epoll. Each stream's place in each set is noted, as an item. While the stream's detour is
 * attended, its items are taken out of the kernel's sets, and we report their events instead.
 * Another process would miss one, so a stream stays on TCP while both it and its set are shared.
 * Every call needs the hub's lock.
 */
#pragma once

#include "stack/abi/sockets/file.h"

/* The events of the bell, and of disarmed items, are known by this and kept from the program. */
#define BELL_DATA UINT64_C(0x75726f6365be11ed)

void poller_init(struct poller *poller);
/* For a set that has come from another program, which may keep it. */
void poller_adopt(struct poller *poller);
/* Before a use of the set. Until then, one that was inherited keeps no stream on TCP. */
void poller_wake(struct poller *poller);
/* Returns how many events our items have given, or -EFAULT. */
int poller_collect(struct poller *poller, struct epoll_event *events, int capacity);
/* For a set that is itself waited for: makes the kernel's readiness true of our items too. */
void poller_expose(struct poller *poller);
/* Before a fork, and in the child. */
void pollers_share(void);
void pollers_forget(void);

/* These poll events may have come true. */
void items_tell(struct socket *socket, unsigned int events);
/* After a read or a write, which may have made some untrue. */
void items_review(struct socket *socket);
/* Takes the stream's items from the kernel, or gives them back. */
void items_follow(struct socket *socket, bool attended);
/* Whether the program counts on the kernel to report any of these. */
bool items_in_kernel(const struct socket *socket, unsigned int events);
bool items_want_urgent_data(const struct socket *socket);
/* Asks the kernel about items that are in the way. Returns why one must stay there, or NULL. */
const char *items_find_hindrance(struct socket *socket);
/* The file, a stream or a set, has just lost that descriptor. */
void items_forget_descriptor(struct file *file, int fd, bool still_open);
