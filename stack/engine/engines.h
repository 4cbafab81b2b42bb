/* SPDX-License-Identifier: BSD-3-Clause */
/* The engines of this process. Calls are safe from any thread that holds none. */
#pragma once

#include "stack/engine/engine.h"

/* The engine that application threads run. NULL before the start, and with pinned engines. */
extern struct engine *_Atomic inline_engine;

/* Makes the next engine, whatever `options.index` says. From one thread at a time. */
int engines_add(struct engine_options options);
unsigned int engines_count(void);
/* NULL past the last. */
struct engine *engines_at(unsigned int index);
/* The first engines_count() entries never change. */
struct engine *const *engines_array(void);

/* Takes every engine, in the one order that cannot deadlock. */
void engines_lock(void);
void engines_unlock(void);
/*
 * Returns once no engine still uses what it had found before the call, and posts that only waited
 * for a burst or for an lcore have left. It stops no lcore.
 */
void engines_quiesce(void);
/* The process's counters, summed. */
void engines_read_counters(uint64_t totals[COUNTERS]);
