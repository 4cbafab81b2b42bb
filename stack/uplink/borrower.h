/* SPDX-License-Identifier: BSD-3-Clause */
/* The borrower's side of sharing.h. */
#pragma once

#include "stack/uplink/sharing.h"

struct borrower {
	int fd;
	struct ucred holder;
	struct welcome welcome;
};

/*
 * Says hello to the holder of `name`; the answer comes on `borrower->fd`. Returns 0, -ECONNREFUSED
 * if there is no holder, -EPERM if it is neither root nor our own user, or another -errno.
 */
int borrower_connect(struct borrower *borrower, const char *name);

/*
 * Reads the welcome, waiting for at most `timeout_ms`. Returns 0, -EAGAIN, -EACCES if the holder
 * refuses us, or -ECONNRESET once it has gone.
 */
int borrower_read_welcome(struct borrower *borrower, int timeout_ms);

/* The holder has gone. The engines send nothing, and their queue pairs wait for the next. */
void borrower_detach(const struct engines *engines);

/* Trusts whom the holder trusts, and sends through its engines. Returns 0 or -errno. */
int borrower_attach(const struct borrower *borrower, const struct engines *engines);
