/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Streams across a fork. Nobody knows yet which side will use one, so it stays with the parent,
 * which keeps it open for the child. The child asks for it when it first uses it, and it is then
 * bridged. If the child closes it, exits or executes a program first, nothing has changed.
 * A listener is kept for the child in the same way, until the child listens for itself.
 */
#pragma once

#include "stack/abi/sockets/file.h"

/* Turns a FILE_INHERITED into something usable. Does nothing to another kind. */
void loan_claim(struct socket *socket);

/* Says that this process is done with it. Does nothing to a socket that is not on loan. */
void loan_return(struct socket *socket);

/* Whether a child has a socket that it has neither claimed nor returned. */
bool loans_remain(void);
void loans_recall(void);

void loans_before_fork(void);
void loans_after_fork(bool in_child);
