/* SPDX-License-Identifier: BSD-3-Clause */
/* Ways for a program to die of a signal that it causes, and does not send. */
#pragma once

struct death {
	const char *name;
	int signal;
	void (*cause)(void);
};

/* Or NULL. */
const struct death *death_named(const char *name);
