/* SPDX-License-Identifier: BSD-3-Clause */
/* An epoll set's streams and listeners are kept here, beside the kernel's set for all the rest. */
#pragma once

#include "stack/abi/sockets/file.h"

void poller_free(struct file *file);

/* The set is itself being waited on, so the kernel must show it readable when ours are ready. */
void poller_expose(struct file *file);

void pollers_after_fork_in_child(void);

/* An item is one socket's place in one set. */
void items_tell(struct socket *socket, unsigned int events);
/* Moves a socket's items to or from the kernel, after its kind has changed. */
void items_follow(struct socket *socket);
/* A socket's, or a set's. */
void items_drop(struct file *file);
