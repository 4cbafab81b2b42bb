/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One-line messages on stderr. Safe from any thread, and errno is left alone. While stderr is full,
 * the lines of our own threads and of an engine's holder are dropped.
 */
#pragma once

#include "stack/base/compiler.h"

enum log_level {
	LOG_LEVEL_QUIET, /* only what was asked for: the findings of --check */
	LOG_LEVEL_ERROR, /* the default: what the user must fix, with the cause and the fix */
	LOG_LEVEL_DEBUG, /* why a call or a request was refused, with the field and its value */
};

extern enum log_level log_threshold;
/* Drops lines while stderr is a TCP socket, as under inetd, since its peer would get them. */
extern bool log_spares_streams;

/* Adds "uroce: " and the newline. Control characters are shown as '?'. */
void log_write(enum log_level level, const char *format, ...) PRINTF(2, 3) COLD;

/* The lines that the function logs leave in one write, so that no other process's come between. */
void log_together(void (*write_lines)(const void *context), const void *context) COLD;

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

#define LOG_LIMIT_LINES 10

/* For lines that a peer can cause. Zero it; it has one user at a time. */
struct log_limit {
	uint64_t period_ends_ns;
	uint64_t lines;
};

/* Whether to write a line now: true for LOG_LIMIT_LINES in five seconds, if the level shows. */
bool log_admit(struct log_limit *limit, enum log_level level, uint64_t now_ns);

/* Logs the reason at debug level and gives -error: `return refuse(EINVAL, "sl %u", sl)`. */
#define refuse(error, ...) (log_debug(__VA_ARGS__), -(error))
