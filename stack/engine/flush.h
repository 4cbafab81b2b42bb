/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending what an engine still has, before its process ends or stops. */
#pragma once

struct engine;

/* Takes the engine itself, and is safe in a signal handler. It waits only while packets leave. */
void engine_flush(struct engine *engine);
