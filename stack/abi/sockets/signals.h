/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The program's signal handlers, kept out of socket calls. A handler may use the same socket, or
 * jump away and never return, and a call that spins must still notice it to give EINTR. So a signal
 * that arrives during a call is blocked and sent again, and its handler runs when the call ends.
 * All of this concerns the calling thread.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* False if they are held already. */
bool signals_hold(void);
void signals_release(void);

bool signals_arrived(void);
/* Whether all that arrived have SA_RESTART. */
bool signals_allow_restart(void);

/* Names an eventfd that an arrival writes, or -1. */
void signals_wake_through(int fd);

/* As ppoll() does: what arrives is handled under this mask, and then the old one returns. */
void signals_mask_until_release(const sigset_t *mask);
