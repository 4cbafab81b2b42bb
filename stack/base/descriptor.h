/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The stack's private file descriptors. They sit above the numbers that programs count on, and
 * neither exec nor fork passes them on. Safe from any thread.
 */
#pragma once

#include <stdbool.h>

/*
 * Takes the result of a call that makes a descriptor: `descriptor_keep(socket(...))`.
 * Returns its new number, or -errno.
 */
int descriptor_keep(int fd);

/* Does nothing when `fd` is negative. */
void descriptor_close(int fd);

/* Takes no lock, so a wrapper of close() can ask. */
bool descriptor_is_private(int fd);

/* No private descriptor is above this; -1 if there has been none. It takes no lock either. */
int descriptor_highest(void);

/* Closes them all, in a child that has run no handler of pthread_atfork(). It takes no lock. */
void descriptors_disown(void);
