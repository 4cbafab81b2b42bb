/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What must hold of our own state whatever a peer sends. Unit tests and sanitizer builds define
 * UROCE_INVARIANTS and abort on a breach; in a release the condition is compiled, but never run.
 */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#ifndef UROCE_INVARIANTS
#define UROCE_INVARIANTS 0
#endif

#define INVARIANT(condition)                                                                       \
	do {                                                                                       \
		if (UROCE_INVARIANTS && !(condition)) {                                            \
			fprintf(stderr, "uroce: %s:%d: invariant broken: %s\n", __FILE__,          \
				__LINE__, #condition);                                             \
			abort();                                                                   \
		}                                                                                  \
	} while (0)
