/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending what an engine still has, before its process ends or stops, or its memory goes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct engine;

struct standstill {
	uint64_t progress; /* a sum that changes whenever any post gets further; or 0 */
	uint64_t since_ns;
};

/* Takes the engine itself, and is safe in a signal handler. It waits only while posts get on. */
void engine_flush(struct engine *engine);
/* With the engine held, sends the posts that only wait for a burst or for an lcore. */
void engine_send_waiting_posts(struct engine *engine);
/* Sets its transport's `may_end_unseen`, and if so, sends what was waiting without need. */
void engine_expect_unseen_end(struct engine *engine, bool expected);
