/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps the port, its GID table and the neighbour table in step with the kernel. */
#pragma once

#include "stack/net/neighbour.h"
#include "stack/net/survey.h"

struct follower {
	/* Has the kernel ask for a hop's Ethernet address. It must not block. */
	void (*solicit)(const struct hop *hop);
	/* Hears of each survey before the port takes it on. */
	void (*surveyed)(const struct survey *survey);
	/*
	 * Gives each of its addresses a place in `table`, which comes empty. Unless told to
	 * `insist`, it may return false instead, to ask for a newer survey.
	 */
	bool (*number)(const struct survey *survey, const struct attachment *attachment,
		       bool insist, struct gid_entry table[GID_TABLE_LENGTH]);
};

/*
 * Takes the first survey, and follows changes on the control thread from then on. A
 * forked child calls it again. Returns 0 or -errno.
 */
int follow_start(const struct attachment *attachment, const struct follower *follower);

/* Says that the uplink has changed. From the control thread only. */
void follow_attachment(const struct attachment *attachment);
