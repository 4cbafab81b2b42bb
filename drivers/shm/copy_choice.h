/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether bulk goes through the ring, or by the single copy of reference.h. The first uses two
 * cores, and the second spares the cache lines that cross between them; which wins depends on the
 * CPU, on where the two processes run, and on the program. So the writer times the stream itself,
 * in spells, and now and then gives one to the way that is behind.
 */
#pragma once

#include "drivers/shm/store_choice.h"
#include "stack/base/clock.h"

/* The start of a spell is not timed, since the ring still holds what went the other way. */
#define SPELL_SETTLING_BYTES (4U << 20)
#define SPELL_BYTES (16U << 20)
#define SPELLS_PER_TRIAL 64
/* A longer pause is the program's, or the scheduler's. */
#define SPELL_PAUSE_NS (200 * MICROSECOND)

/* Zeroed at first. */
struct copy_choice {
	uint32_t ns_per_mib[2]; /* through the ring, and by reference */
	uint32_t spells;
	uint32_t bytes;
	uint32_t timed_bytes;
	uint64_t timed_ns;
	uint64_t last_ns;
};

/* Takes each burst of bulk as it leaves, and returns whether the next should refer. */
static inline bool copy_choice_update(struct copy_choice *choice, bool referred, uint32_t bytes,
				      uint64_t now_ns)
{
	const uint32_t *costs = choice->ns_per_mib;
	bool refer;

	if (choice->bytes >= SPELL_SETTLING_BYTES && now_ns - choice->last_ns < SPELL_PAUSE_NS) {
		choice->timed_bytes += bytes;
		choice->timed_ns += now_ns - choice->last_ns;
	}
	choice->last_ns = now_ns;
	choice->bytes += bytes;
	if (choice->bytes < SPELL_BYTES)
		return referred;
	if (choice->timed_bytes >= SPELL_BYTES / 4)
		cost_learn(&choice->ns_per_mib[referred], choice->timed_bytes, choice->timed_ns);
	choice->timed_ns = choice->timed_bytes = choice->bytes = 0;
	/* At a tie the ring is better: it outlasts its writer, and needs no system call. */
	refer = costs[1] && costs[1] + costs[1] / 16 < costs[0];
	/* The first trials come at spells 2, 4, 8 and so on, since a start is not typical. */
	choice->spells++;
	return choice->spells > 1 && (!(choice->spells & (choice->spells - 1)) ||
				      choice->spells % SPELLS_PER_TRIAL == 0)
		       ? !refer
		       : refer;
}
