/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The background thread runs an inline engine while the application does not: see custody.h. It
 * goes on until the engine is idle or has made a completion, and then sleeps on the gate. A polling
 * application may have the only core, so the thread then only checks on it, ever more rarely.
 */
#pragma once

#include <sys/types.h>

#include "stack/base/compiler.h"

struct engine;

struct background {
	atomic_bool watches; /* a polling application, and so hears no port */
	atomic_bool ends;
	_Atomic pid_t thread;
	int wake_fd;
};

int background_start(struct engine *engine);
/* Without the engine: ends the thread. */
void background_stop(struct engine *engine);
/* With the engine held: ends any lease, and makes the thread look at the engine again. */
void background_wake(struct engine *engine);
/* With the engine held, after anything that may leave work for later. */
void background_ensure(struct engine *engine);
