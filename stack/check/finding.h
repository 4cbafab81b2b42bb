/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling the user what --check has found. Safe from any thread, but not inside an allocator. */
#pragma once

#include "stack/base/settings.h"
#include "stack/check/trace.h"

struct finding {
	enum check_kind kind;
	const struct trace *at; /* NULL for the call that is under way */
	const char *other_title;
	const struct trace *other; /* or NULL */
	bool more_follow;	   /* the caller will end the series with findings_settle() */
};

/* Whether this kind is looked for. */
bool finding_is_wanted(enum check_kind kind);

/* Says it once for each kind and trace, and under --check=fail ends the process. It keeps errno. */
void finding_report(struct finding finding, const char *format, ...) PRINTF(2, 3) COLD;
void findings_settle(void);
