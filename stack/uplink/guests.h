/* SPDX-License-Identifier: BSD-3-Clause */
/* The holder's side of sharing.h: the processes that borrow its port. */
#pragma once

#include "stack/uplink/sharing.h"

/* Sets what guests are told, and tells those there are. Later calls are on the control thread. */
void guests_set_welcome(const struct welcome *welcome);

/* Follows the first welcome, whose home QPNs are those of the first of these engines. */
void guests_expect(const struct engines *engines);

/* Admits guests from a listener, which it then owns; up to three. Returns 0 or -errno. */
int guests_admit(int listener);

/* In a forked child, whose descriptors are closed already. */
void guests_forget(void);
