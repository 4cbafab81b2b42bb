/* SPDX-License-Identifier: BSD-3-Clause */
/* Socket options. The kernel judges and keeps them; this follows those that a stream must heed. */
#pragma once

#include "stack/abi/sockets/file.h"

/* The kernel's value of an option that is an int. */
int options_number(const struct socket *socket, int level, int name);

/* Passes them on to the socket's connection. */
void options_apply(struct socket *socket);

/* Gives an accepted socket its listener's options. */
void options_inherit(struct socket *socket, const struct socket *listener);

/* Sets the timeouts and the like on the Unix socket that takes a stream's place. */
void options_carry_over(const struct socket *socket, int fd);

void options_free(struct socket *socket);
