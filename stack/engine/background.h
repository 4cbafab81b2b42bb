/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The background thread runs an inline engine while the application does not. A polling application
 * may have the only core, so the thread then stays asleep and checks on it once a tick. Once the
 * application has stopped, the thread runs the engine until that is idle or has made a completion.
 * Then it arms the links' doorbells and sleeps, with no timeout once some ticks have passed idle.
 */
#pragma once

#include "stack/base/compiler.h"

struct engine;

/* What the thread is waiting for. */
enum background_wait {
	BACKGROUND_AWAITS_TICK,		 /* to check that the application still polls */
	BACKGROUND_AWAITS_FRAME_OR_TICK, /* the engine was busy lately */
	BACKGROUND_AWAITS_FRAME,	 /* or a deadline, or background_wake() */
};

struct background {
	_Atomic enum background_wait waits;
	int wake_fd;
};

int background_start(struct engine *engine);
/* With the engine held: makes the thread look at it again. */
void background_wake(struct engine *engine);
/* With the engine held, after anything that may leave work for later: restarts the ticks. */
void background_ensure(struct engine *engine);
