/* SPDX-License-Identifier: BSD-3-Clause */
/* What the doctor prints: a line for each finding, and under it the command that mends it. */
#pragma once

#include "stack/base/compiler.h"

enum verdict {
	VERDICT_OK,
	VERDICT_NOTE, /* it costs speed, or matters only to another kind of port */
	VERDICT_FAIL,
};

void finding(enum verdict verdict, const char *topic, const char *format, ...) PRINTF(3, 4);
void remedy(const char *format, ...) PRINTF(1, 2);

bool findings_failed(void);

static inline enum verdict fails_if(bool needed)
{
	return needed ? VERDICT_FAIL : VERDICT_NOTE;
}

struct shell_word {
	char text[512];
};

/* For a name or a path in a remedy: `quoted(name).text`. */
struct shell_word quoted(const char *text);
