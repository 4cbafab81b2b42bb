/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/log.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"

#define PREFIX "uroce: "
#define LIMIT_PERIOD_NS (5 * SECOND)

enum log_level log_threshold = LOG_LEVEL_ERROR;

static THREAD_LOCAL FILE *gathered;

/* A peer can cause a line, so a stderr that nobody reads any more must not end the program. */
static void print_text(const char *text, size_t length)
{
	sigset_t broken_pipe;
	sigset_t before;

	sigemptyset(&broken_pipe);
	sigaddset(&broken_pipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
	if (dprintf(STDERR_FILENO, "%.*s", (int)length, text) < 0 && errno == EPIPE)
		sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void log_write(enum log_level level, const char *format, ...)
{
	char line[1024 + sizeof(PREFIX)] = PREFIX;
	int saved_errno = errno;
	va_list arguments;
	char *letter;

	if (level > log_threshold)
		return;
	va_start(arguments, format);
	vsnprintf(line + strlen(PREFIX), sizeof(line) - strlen(PREFIX), format, arguments);
	va_end(arguments);
	for (letter = line; *letter; letter++)
		if ((unsigned char)*letter < ' ' || *letter == '\x7f')
			*letter = '?';
	*letter++ = '\n';
	if (gathered)
		fwrite(line, 1, (size_t)(letter - line), gathered);
	else
		print_text(line, (size_t)(letter - line));
	errno = saved_errno;
}

void log_together(void (*write_lines)(const void *context), const void *context)
{
	char *text = NULL;
	size_t length;

	gathered = open_memstream(&text, &length);
	write_lines(context);
	if (gathered && !fclose(gathered))
		print_text(text, length);
	gathered = NULL;
	free(text);
}

bool log_admit(struct log_limit *limit, enum log_level level, uint64_t now_ns)
{
	if (level > log_threshold)
		return false;
	if (now_ns >= limit->period_ends_ns) {
		limit->period_ends_ns = now_ns + LIMIT_PERIOD_NS;
		limit->lines = 0;
	}
	if (++limit->lines == LOG_LIMIT_LINES + 1)
		log_write(
			level,
			"more lines like these are left out for up to 5 s; `uroce stat` counts them all");
	return limit->lines <= LOG_LIMIT_LINES;
}
