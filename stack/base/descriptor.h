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

/* The same for one whose number a library has kept, so that it stays where it is. */
void descriptor_adopt(int fd);

/* Does nothing when `fd` is negative. */
void descriptor_close(int fd);

/* The number that one more would get, found without taking the program's next; or -1. */
int descriptor_next(void);

/* Takes no lock, so a wrapper of close() can ask. */
bool descriptor_is_private(int fd);

/* No private descriptor is above this; -1 if there has been none. It takes no lock either. */
int descriptor_highest(void);

/* The calling thread takes a table of its own. What it opens is then of no use to the stack. */
void descriptors_note_parting(void);

/* Closes them all, in a child that has run no handler of pthread_atfork(). It takes no lock. */
void descriptors_disown(void);

/*
 * Spares keep a place under `ulimit -n` for what has to be opened when no call could fail, such as
 * a peer's link to us. A call that invites such a need sets some aside, and fails if it cannot.
 */

/* Adds `count` spares, which may be 0, and replaces those that were used. Returns 0 or -errno. */
int descriptors_set_aside(unsigned int count);
void descriptors_put_back(unsigned int count);

/*
 * Frees the places of `count` spares, or returns false. Repaying takes back those that are still
 * free. A caller that keeps what it opens asks for one more, so that the last is never used up.
 */
bool descriptors_borrow(unsigned int count);
void descriptors_repay(unsigned int count);
